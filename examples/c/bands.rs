//! Reads bars from stdin, and prints the outer quantiles and the median for the last step ahead of each.
//!
//!   rustc --edition 2021 -O bands.rs -L FOLDER -C link-arg=-Wl,-rpath,FOLDER
//!   ./bands FOLDER SERIES < bars.csv        (time_ns,open,high,low,close,volume,new_contract)

use std::error::Error;
use std::ffi::{c_char, c_int, c_void, CStr, CString};

const NOT_READY: c_int = 1;
const SUSPECT: c_int = 2;

#[link(name = "tickcast")]
extern "C" {
    fn tickcast_open(folder: *const c_char, series: *const c_char) -> *mut c_void;
    fn tickcast_open_status() -> c_int;
    fn tickcast_status_text(status: c_int) -> *const c_char;
    fn tickcast_close(stream: *mut c_void);
    fn tickcast_num_steps(stream: *const c_void) -> c_int;
    fn tickcast_num_levels(stream: *const c_void) -> c_int;
    fn tickcast_out_size(stream: *const c_void) -> usize;
    fn tickcast_step_times(stream: *mut c_void, times_ns: *mut i64) -> c_int;
    fn tickcast_push(
        stream: *mut c_void, time_ns: i64, open: f64, high: f64, low: f64, close: f64, volume: f64,
        new_contract: c_int, out: *mut f64,
    ) -> c_int;
}

fn text(status: c_int) -> String {
    unsafe { CStr::from_ptr(tickcast_status_text(status)) }.to_string_lossy().into_owned()
}

/// One series, with room for its last forecast.
struct Stream {
    handle: *mut c_void,
    levels: usize,
    quantiles: Vec<f64>,
    times: Vec<i64>,
}

impl Stream {
    fn open(folder: &str, series: &str) -> Result<Self, Box<dyn Error>> {
        let (folder, series) = (CString::new(folder)?, CString::new(series)?);
        unsafe {
            let handle = tickcast_open(folder.as_ptr(), series.as_ptr());
            if handle.is_null() {
                return Err(text(tickcast_open_status()).into());
            }
            let quantiles = vec![0.0; tickcast_out_size(handle)];
            let times = vec![0; tickcast_num_steps(handle) as usize];
            Ok(Self { handle, levels: tickcast_num_levels(handle) as usize, quantiles, times })
        }
    }

    fn push(&mut self, time: i64, [open, high, low, close, volume]: [f64; 5], rolled: bool) -> c_int {
        unsafe {
            let out = self.quantiles.as_mut_ptr();
            let status = tickcast_push(self.handle, time, open, high, low, close, volume, rolled.into(), out);
            tickcast_step_times(self.handle, self.times.as_mut_ptr());
            status
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        unsafe { tickcast_close(self.handle) }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, folder, series] = &arguments[..] else { return Err("usage: bands FOLDER SERIES < bars.csv".into()) };
    let mut stream = Stream::open(folder, series)?;
    for line in std::io::stdin().lines() {
        let line = line?;
        let [time, open, high, low, close, volume, rolled] = line.split(',').collect::<Vec<_>>()[..] else {
            return Err(format!("not a bar: {line}").into());
        };
        let bar = [open.parse()?, high.parse()?, low.parse()?, close.parse()?, volume.parse()?];
        match stream.push(time.parse()?, bar, rolled != "0") {
            NOT_READY => {}
            status if status < 0 => eprintln!("error: {}", text(status)),
            status => {
                let step = stream.times.len() - 1;
                let last = &stream.quantiles[step * stream.levels..][..stream.levels];
                let (low, median, high) = (last[0], last[last.len() / 2], last[last.len() - 1]);
                let note = if status == SUSPECT { " suspect" } else { "" };
                println!("{} {low:.2} {median:.2} {high:.2}{note}", stream.times[step]);
            }
        }
    }
    Ok(())
}
