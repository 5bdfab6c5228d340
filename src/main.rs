use std::process::ExitCode;

// Evaluation allocates many small values on every core, where the system allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    orch::main()
}
