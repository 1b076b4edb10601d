// Times the C library on a file of events, for ticks.py. Prints one JSON object.
//
//   ticks FOLDER SERIES EVENTS time SYMBOLS          each call's time, with this many streams taking turns
//   ticks FOLDER SERIES EVENTS soak COUNT [EVERY]    resident memory, early in and at the end of so many events
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <string>
#include <vector>

#include "tickcast.h"

struct Event {
    int64_t time;
    double bid, ask, bid_size, ask_size, price, size, side;
};

constexpr size_t WARM_UP = 2000;  // events of each stream that are not timed
constexpr size_t APART = 37;      // streams start this far apart, so that branches do not repeat

static int push(tickcast_stream *stream, const Event &e, double *out, int64_t later = 0, int rolled = 0) {
    const int status = tickcast_push_tick(stream, e.time + later, e.bid, e.ask, e.bid_size, e.ask_size, e.price,
                                          e.size, int(e.side), rolled, out);
    if (status < 0) std::fprintf(stderr, "%s\n", tickcast_status_text(status)), std::exit(1);
    return status;
}

static tickcast_stream *open_stream(char **argv) {
    tickcast_stream *stream = tickcast_open(argv[1], argv[2]);
    if (!stream) std::fprintf(stderr, "%s\n", tickcast_status_text(tickcast_open_status())), std::exit(1);
    return stream;
}

static double resident_megabytes() {
    size_t total, pages;
    std::ifstream("/proc/self/statm") >> total >> pages;
    return pages * sysconf(_SC_PAGESIZE) / 1e6;
}

// Each time includes one reading of the clock. A push that gives no forecast is left out.
static void time_calls(char **argv, const std::vector<Event> &events, size_t symbols, bool forecast) {
    std::vector<tickcast_stream *> streams(symbols);
    for (auto &stream : streams) stream = open_stream(argv);
    std::vector<double> out(tickcast_out_size(streams[0])), times;
    times.reserve(events.size());
    for (size_t i = 0; i < WARM_UP + (events.size() - WARM_UP - APART * symbols) / symbols; i++) {
        for (size_t k = 0; k < symbols; k++) {
            const auto start = std::chrono::steady_clock::now();
            const int status = push(streams[k], events[i + APART * k], forecast && i >= WARM_UP ? out.data() : nullptr);
            const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
            if (i >= WARM_UP && status != TICKCAST_NOT_READY) times.push_back(took.count());
        }
    }
    std::sort(times.begin(), times.end());
    std::printf("{\"p50\": %f, \"p99\": %f, \"mean\": %f}", times.at(times.size() / 2), times[times.size() * 99 / 100],
                std::accumulate(times.begin(), times.end(), 0.0) / times.size());
    for (auto stream : streams) tickcast_close(stream);
}

// The file is replayed as one contract after another. Every `every`th event gets a forecast.
static void soak(char **argv, const std::vector<Event> &events, size_t count, size_t every) {
    tickcast_stream *stream = open_stream(argv);
    std::vector<double> out(tickcast_out_size(stream));
    const int64_t lap = events.back().time - events.front().time + 1'000'000'000;
    double early = resident_megabytes();
    size_t forecasts = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t at = i % events.size();
        double *wanted = i % every ? nullptr : out.data();
        const int status = push(stream, events[at], wanted, i / events.size() * lap, at == 0);
        forecasts += wanted && status != TICKCAST_NOT_READY && std::is_sorted(wanted, wanted + tickcast_num_levels(stream));
        if (i == count / 100) early = resident_megabytes();
    }
    const double late = resident_megabytes();
    std::printf("{\"early\": %f, \"late\": %f, \"forecasts\": %zu}", early, late, forecasts);
    tickcast_close(stream);
}

int main(int argc, char **argv) {
    if (argc < 6) return std::fprintf(stderr, "see the top of ticks.cpp\n"), 2;
    std::ifstream file(argv[3], std::ios::binary | std::ios::ate);
    std::vector<Event> events(size_t(file.tellg()) / sizeof(Event));
    file.seekg(0).read(reinterpret_cast<char *>(events.data()), events.size() * sizeof(Event));
    const size_t count = std::stoul(argv[5]);
    if (std::string(argv[4]) == "soak") return soak(argv, events, count, argc > 6 ? std::stoul(argv[6]) : 1), 0;
    if (events.size() < 2 * WARM_UP + (APART + 1) * count) return std::fprintf(stderr, "too few events\n"), 1;
    std::printf("{\"push\": ");
    time_calls(argv, events, count, true);
    std::printf(", \"absorb\": ");
    time_calls(argv, events, count, false);
    std::printf("}");
}
