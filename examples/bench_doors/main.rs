//! The servers and the load of `bench/doors` and `bench/mesh`.
//!
//! Usage: `bench_doors serve fondaco|bare-iroh|bare-mcp STORE`, which prints the address to call, and
//! `bench_doors call DOOR ADDRESS BYTES CALLS CALLERS`, which checks every answer.
mod load;
mod servers;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LISTEN: &str = "127.0.0.1:19010";
const URL: &str = "http://127.0.0.1:19010";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["serve", "fondaco", store] => servers::fondaco(store).await,
        ["serve", "bare-iroh", _] => servers::bare_iroh().await,
        ["serve", "bare-mcp", _] => servers::bare_mcp().await,
        ["call", door, address, bytes, calls, callers] => {
            load::run(door, address, bytes.parse()?, calls.parse()?, callers.parse()?).await
        }
        _ => Err("unknown arguments".into()),
    }
}
