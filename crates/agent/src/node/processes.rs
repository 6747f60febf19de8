//! The processes of the node's components, and whether the kubelet and the runtime answer.

use std::{
    fs,
    io::{self, Read, Write},
    net::TcpStream,
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use nodeproof_node::{Component, Health, Process};

use super::listing::Listing;

const PATIENCE: Duration = Duration::from_secs(2);
const PROGRAMS: [(Component, &[&str]); 6] = [
    (Component::Kubelet, &["kubelet", "k3s", "rke2"]),
    (Component::Runtime, &["containerd", "crio", "dockerd", "cri-dockerd"]),
    (Component::Proxy, &["kube-proxy"]),
    (
        Component::CniAgent,
        &[
            "calico-node",
            "calico-felix",
            "bird",
            "cilium-agent",
            "flanneld",
            "kindnetd",
            "aws-k8s-agent",
            "azure-cns",
            "kube-router",
            "antrea-agent",
            "ovnkube",
            "ovs-vswitchd",
        ],
    ),
    (Component::Dns, &["coredns", "node-cache", "kube-dns"]),
    (Component::Storage, &["local-path-provisioner"]),
];

pub fn arguments(pid: u32) -> Vec<String> {
    let all = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&all).split('\0').filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

pub fn processes() -> Listing<Process> {
    Listing::of(|listing| {
        let ids = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        ids.for_each(|pid| listing.add::<()>(Ok(process(pid))));
        Ok(())
    })
}

/// The component that a command line belongs to, and its name.
fn identify(arguments: &[String]) -> Option<(Component, String)> {
    let program = Path::new(arguments.first()?).file_name()?.to_str()?;
    let known = PROGRAMS.iter().find(|(_, names)| names.contains(&program)).map(|(component, _)| *component);
    let component = known.or(program.contains("csi").then_some(Component::Storage))?;
    // Calico's parts are one program, which takes the part as a flag. So are its probes, which come and go.
    match arguments.get(1).filter(|it| program == "calico-node" && it.starts_with('-') && !it.contains('=')) {
        Some(part) if part.ends_with("-live") || part.ends_with("-ready") => None,
        Some(part) => Some((component, format!("{program} {part}"))),
        None => Some((component, program.to_owned())),
    }
}

fn process(pid: u32) -> Option<Process> {
    let (component, name) = identify(&arguments(pid))?;
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let state = read("stat").rsplit_once(") ")?.1.chars().next();
    let groups = control_files(&read("cgroup"));
    let says = |file: &String| fs::read_to_string(file).unwrap_or_default().trim().to_owned();
    let named = |name: &'static str| groups.iter().map(move |group| format!("{group}/{name}"));
    let frozen = |file: &String| says(file) == "1";
    let share = |file: String| {
        let period = file.strip_suffix("quota_us").map(|start| says(&format!("{start}period_us"))).unwrap_or_default();
        let both = format!("{} {period}", says(&file));
        let mut numbers = both.split_whitespace().map(|number| number.parse::<u32>().ok().filter(|it| *it > 0));
        Some((f64::from(numbers.next()??) / f64::from(numbers.next()??), file))
    };
    Some(Process {
        component,
        name,
        pid,
        is_stopped: matches!(state, Some('T' | 't')),
        frozen_by: named("cgroup.freeze").chain(named("freezer.self_freezing")).find(frozen),
        cpu: named("cpu.max").chain(named("cpu.cfs_quota_us")).filter_map(share).min_by(|a, b| a.0.total_cmp(&b.0)),
        limits: limits(&read("limits")).collect(),
    })
}

/// The directories of a process's cgroups, and of all above them.
fn control_files(listed: &str) -> Vec<String> {
    let groups = listed.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let wanted =
        groups.filter(|(controllers, _)| controllers.split(',').any(|it| ["", "cpu", "freezer"].contains(&it)));
    let directories = wanted.flat_map(|(controllers, path)| {
        let root = Path::new("/sys/fs/cgroup").join(controllers);
        Path::new(path.trim_start_matches('/')).ancestors().map(move |group| root.join(group))
    });
    directories.map(|path| path.to_string_lossy().trim_end_matches('/').to_owned()).collect()
}

pub fn limits(text: &str) -> impl Iterator<Item = (String, String)> {
    text.lines().filter_map(|line| {
        let (name, values) = line.strip_prefix("Max ")?.split_once("  ")?;
        Some((name.to_owned(), Vec::from_iter(values.split_whitespace().take(2)).join(":")))
    })
}

pub fn health(processes: &[Process]) -> Vec<Health> {
    const KUBELET: &str = "127.0.0.1:10248";
    const SOCKETS: [&str; 4] = [
        "/run/containerd/containerd.sock",
        "/run/crio/crio.sock",
        "/run/k3s/containerd/containerd.sock",
        "/run/cri-dockerd.sock",
    ];
    let kubelet = || {
        let socket = TcpStream::connect_timeout(&KUBELET.parse().map_err(io::Error::other)?, PATIENCE)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        match &greet(socket, b"GET /healthz HTTP/1.0\r\n\r\n")? {
            [.., b'2'] => Ok(()),
            _ => Err(io::Error::other("it says that it is not healthy")),
        }
    };
    // A gRPC server answers the preface of HTTP/2 with its settings.
    let runtime = |path| {
        let socket = UnixStream::connect(path)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        greet(socket, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").map(drop)
    };
    let mut asked = Vec::from_iter(
        SOCKETS.iter().find(|it| Path::new(it).exists()).map(|it| (Component::Runtime, *it, runtime(it))),
    );
    // Its health port may be turned off, and the node may be unable to open any connection at all.
    let is_off = |error: &io::Error| match error.kind() {
        io::ErrorKind::ConnectionRefused => processes.iter().any(|it| it.component == Component::Kubelet),
        kind => !matches!(kind, io::ErrorKind::WouldBlock | io::ErrorKind::Other),
    };
    asked.extend(
        Some(kubelet()).filter(|it| !it.as_ref().is_err_and(is_off)).map(|it| (Component::Kubelet, KUBELET, it)),
    );
    let why = |error: io::Error| match error.kind() {
        io::ErrorKind::WouldBlock => format!("no answer in {PATIENCE:?}"),
        _ => error.to_string(),
    };
    asked
        .into_iter()
        .map(|(component, at, end)| Health { component, at: at.to_owned(), error: end.err().map(why) })
        .collect()
}

/// Gives the start of the answer: enough for the first digit of an HTTP status.
fn greet(mut socket: impl Read + Write, greeting: &[u8]) -> io::Result<[u8; 10]> {
    let mut start = [0; 10];
    socket.write_all(greeting).and_then(|()| socket.read_exact(&mut start)).map(|()| start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_health_probe_is_no_part_of_its_component() {
        let name = |line: &str| identify(&Vec::from_iter(line.split(' ').map(String::from))).map(|it| it.1);
        assert_eq!(name("calico-node -felix").unwrap(), "calico-node -felix");
        assert_eq!(name("/usr/bin/kubelet -v=2").unwrap(), "kubelet");
        let others = ["/bin/calico-node -felix-live -bird-live", "/bin/calico-node -bird-ready", "sleep 1"];
        assert_eq!(others.map(name), [None, None, None]);
    }
}
