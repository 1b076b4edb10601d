// Reads bars from stdin, and prints the outer quantiles and the median for the last step ahead of each.
//
//   c++ -O2 bands.cpp -I FOLDER -L FOLDER -ltickcast -Wl,-rpath,FOLDER -o bands
//   ./bands FOLDER SERIES [STATE] < bars.csv        (time_ns,open,high,low,close,volume,new_contract)
//
// With STATE, it goes on from that file if there is one, and writes it at the end.
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <memory>
#include <vector>

#include "tickcast.h"

static int fail(int status) {
    std::fprintf(stderr, "error: %s\n", tickcast_status_text(status));
    return 1;
}

int main(int argc, char **argv) {
    if (argc < 3) return std::fprintf(stderr, "usage: bands FOLDER SERIES [STATE] < bars.csv\n"), 2;
    std::unique_ptr<tickcast_stream, decltype(&tickcast_close)> owner(tickcast_open(argv[1], argv[2]), tickcast_close);
    tickcast_stream *stream = owner.get();
    if (!stream) return fail(tickcast_open_status());

    std::vector<char> state(tickcast_state_size(stream));
    if (std::ifstream file{argc > 3 ? argv[3] : "", std::ios::binary}) {
        file.read(state.data(), state.size());
        if (int status = tickcast_load(stream, state.data(), file.gcount())) return fail(status);
    }

    const int steps = tickcast_num_steps(stream), levels = tickcast_num_levels(stream);
    std::vector<double> out(tickcast_out_size(stream));
    std::vector<int64_t> times(steps);
    int64_t time;
    double open, high, low, close, volume;
    int rolled;
    while (std::scanf("%" SCNd64 ",%lf,%lf,%lf,%lf,%lf,%d", &time, &open, &high, &low, &close, &volume, &rolled) == 7) {
        const int status = tickcast_push(stream, time, open, high, low, close, volume, rolled, out.data());
        if (status < 0) fail(status);
        if (status < 0 || status == TICKCAST_NOT_READY) continue;
        tickcast_step_times(stream, times.data());
        const double *last = &out[(steps - 1) * levels];
        std::printf("%" PRId64 " %.2f %.2f %.2f%s\n", times.back(), last[0], last[levels / 2], last[levels - 1],
                    status == TICKCAST_SUSPECT ? " suspect" : "");
    }

    if (argc > 3) {
        tickcast_save(stream, state.data(), state.size());
        if (!std::ofstream(argv[3], std::ios::binary).write(state.data(), state.size()).flush()) return std::perror(argv[3]), 1;
    }
}
