#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| orch::fuzz::set_flags(input));
