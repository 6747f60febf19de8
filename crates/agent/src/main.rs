//! The program in probe pods. It is static, needs no privilege and talks only to whom it is told to.

mod api;
mod dns;
mod echo;
mod net;
mod proxy;
mod tasks;

use std::{env, fs, process::ExitCode};

use nodeproof_agent::{GUARDED_PORT, IDENTITY_VARIABLE, PORT, PodInfo, Reply};

const USAGE: &str = "usage: nodeproof-agent serve | run REQUEST | once REQUEST | relay ADDRESS | refuse ADDRESS";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    match command(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn command(arguments: &[&str]) -> Result<(), Box<dyn std::error::Error>> {
    let identity = env::var(IDENTITY_VARIABLE).unwrap_or_default();
    match arguments {
        ["serve"] => {
            let servers = [echo::listen(PORT, &identity)?, echo::listen(GUARDED_PORT, &identity)?];
            println!("{}", nodeproof_agent::greeting(&identity));
            for server in servers {
                server.thread.join().map_err(|_| "the server stopped")?;
            }
        }
        [mode @ ("run" | "once"), request] => {
            let results = tasks::run_all(&serde_json::from_str(request)?);
            let reply = serde_json::to_string(&Reply { pod: describe(identity), results })?;
            println!("{reply}");
            if *mode == "once" {
                fs::write("/dev/termination-log", reply)?;
            }
        }
        ["relay", address] => net::relay(address.parse()?)?,
        ["refuse", address] => proxy::refuse(address.parse()?)?,
        _ => return Err(USAGE.into()),
    }
    Ok(())
}

fn describe(identity: String) -> PodInfo {
    let mtu = fs::read_to_string("/sys/class/net/eth0/mtu").ok().and_then(|text| text.trim().parse().ok());
    let resolver = dns::Resolver::of_pod();
    let nameservers = resolver.servers.iter().map(|server| server.ip()).collect();
    PodInfo { identity, mtu, nameservers, search: resolver.search }
}
