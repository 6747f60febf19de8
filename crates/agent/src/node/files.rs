//! The files that configure the kubelet, the runtime and the CNI, and the CNI's plugins.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use nodeproof_node::{Component, File, Plugin, Process, Role, Unread};

use super::{processes, redact};

const MOST_BYTES: u64 = 64 << 10;
const MOST_IN_A_DIRECTORY: usize = 64;
/// From the weakest to the strongest.
const UNITS: [&str; 4] =
    ["/lib/systemd/system", "/usr/lib/systemd/system", "/run/systemd/system", "/etc/systemd/system"];

#[derive(Default)]
pub struct Files {
    pub files: Vec<File>,
    pub plugins: Vec<Plugin>,
    pub unread: Vec<Unread>,
}

/// By name. One that is not there is empty.
fn entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut all = Vec::from_iter(fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()));
    all.retain(|path| path.is_file());
    all.sort();
    all.truncate(MOST_IN_A_DIRECTORY);
    all
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|its| extensions.iter().any(|one| its == *one))
}

/// A pipe or a device in a file's place is not opened.
fn start_of(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match fs::metadata(path)?.is_file() {
        true => fs::File::open(path)?.take(most).read_to_end(&mut bytes).map(|_| bytes),
        false => Err(io::Error::other("it is not a regular file")),
    }
}

/// A flag to a line, each with its value after `=`.
pub fn flags(arguments: &[String]) -> String {
    let joined =
        |word: &String| format!("{}{}", if word.starts_with('-') { '\n' } else { '=' }, word.replace('\n', " "));
    arguments.iter().skip(1).map(joined).collect::<String>().trim_start().to_owned()
}

/// The last value of a key, in text that has one to a line.
fn value_of(text: &str, keys: &[&str]) -> Option<String> {
    let mut pairs = text.lines().rev().filter_map(|line| line.split_once('='));
    let (_, value) = pairs.find(|(key, _)| keys.contains(&key.trim()))?;
    value.split(['"', '\'']).map(str::trim).find(|part| part.starts_with('/')).map(str::to_owned)
}

impl Files {
    pub fn read(running: &[Process]) -> Files {
        let (mut all, of) = (Files::default(), |component| running.iter().find(|it| it.component == component));
        let flags_of = |component| of(component).map(|it| flags(&processes::arguments(it.pid))).unwrap_or_default();
        let (kubelet, runtime) = (flags_of(Component::Kubelet), flags_of(Component::Runtime));
        let config = value_of(&kubelet, &["--config"]).unwrap_or("/var/lib/kubelet/config.yaml".to_owned());
        all.add(Role::Kubelet, config.as_ref());
        all.add_each(Role::Kubelet, value_of(&kubelet, &["--config-dir"]), &["conf"]);
        if !kubelet.is_empty() {
            let (path, text) = ("the kubelet's flags".to_owned(), redact::text(&kubelet));
            all.files.push(File { role: Role::KubeletFlags, path, text });
        }
        all.add_unit(Role::KubeletUnit, "kubelet");

        let name = of(Component::Runtime).map_or("containerd", |process| &process.name);
        let (config, more) = match name {
            "crio" => ("/etc/crio/crio.conf", "/etc/crio/crio.conf.d"),
            _ => ("/etc/containerd/config.toml", "/etc/containerd/conf.d"),
        };
        all.add(Role::Runtime, value_of(&runtime, &["--config", "-c"]).as_deref().unwrap_or(config).as_ref());
        all.add_each(Role::Runtime, Some(more.to_owned()), &["toml", "conf"]);
        let texts = all.files.iter().filter(|file| file.role == Role::Runtime).map(|file| file.text.as_str());
        let settings = Vec::from_iter(texts).join("\n");
        value_of(&settings, &["base_runtime_spec"]).iter().for_each(|spec| all.add(Role::Runtime, spec.as_ref()));
        all.add_unit(Role::RuntimeUnit, name);

        let networks = value_of(&settings, &["conf_dir", "network_dir"]).unwrap_or("/etc/cni/net.d".to_owned());
        all.add_each(Role::Cni, Some(networks.clone()), &["conf", "conflist", "json"]);
        let is_kubeconfig = |path: &PathBuf| path.to_string_lossy().ends_with("kubeconfig");
        entries(networks).into_iter().filter(is_kubeconfig).for_each(|path| all.add(Role::CniCredentials, &path));
        let programs = value_of(&settings, &["bin_dir", "bin_dirs", "plugin_dirs"]);
        all.plugins =
            entries(programs.as_deref().unwrap_or("/opt/cni/bin")).iter().filter_map(|it| plugin(it)).collect();
        all.add(Role::Hosts, "/etc/hosts".as_ref());
        all.add(Role::Resolver, "/etc/resolv.conf".as_ref());
        all
    }

    fn add(&mut self, role: Role, path: &Path) {
        let (bytes, path) = (start_of(path, MOST_BYTES + 1), path.to_string_lossy().into_owned());
        match bytes {
            Ok(bytes) if bytes.len() as u64 > MOST_BYTES => {
                self.unread.push(Unread { part: path, why: format!("it is longer than {MOST_BYTES} bytes") })
            }
            Ok(bytes) => {
                let redact = if role == Role::CniCredentials { redact::kubeconfig } else { redact::text };
                self.files.push(File { role, path, text: redact(&String::from_utf8_lossy(&bytes)) });
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => self.unread.push(Unread { part: path, why: error.to_string() }),
        }
    }

    fn add_each(&mut self, role: Role, directory: Option<String>, extensions: &[&str]) {
        let all = directory.into_iter().flat_map(entries);
        all.filter(|path| has_extension(path, extensions)).for_each(|path| self.add(role, &path));
    }

    /// The unit, and then its drop-ins in the order of their names.
    fn add_unit(&mut self, role: Role, name: &str) {
        let places = UNITS.map(|directory| format!("{directory}/{name}.service"));
        places.iter().rev().map(Path::new).find(|unit| unit.exists()).into_iter().for_each(|unit| self.add(role, unit));
        let drop_ins =
            places.iter().flat_map(|unit| entries(format!("{unit}.d"))).filter(|it| has_extension(it, &["conf"]));
        let by_name = BTreeMap::from_iter(drop_ins.map(|path| (path.file_name().map(ToOwned::to_owned), path)));
        by_name.values().for_each(|path| self.add(role, path));
    }
}

fn plugin(path: &Path) -> Option<Plugin> {
    let (metadata, is_script) = (fs::metadata(path).ok()?, start_of(path, 2).is_ok_and(|start| start == b"#!"));
    let (path, is_executable) = (path.to_string_lossy().into_owned(), metadata.permissions().mode() & 0o111 != 0);
    Some(Plugin { path, bytes: metadata.len(), is_executable, is_script })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_in_flags_of_either_form_and_in_toml() {
        let flags = flags(&["kubelet", "--config", "/a", "--config-dir=/b", "-v"].map(String::from));
        assert_eq!(flags, "--config=/a\n--config-dir=/b\n-v");
        assert_eq!(value_of(&flags, &["--config"]).as_deref(), Some("/a"));
        assert_eq!(value_of("# x\n  bin_dirs = ['/c', '/d']", &["bin_dirs"]).as_deref(), Some("/c"));
    }

    #[test]
    fn a_file_that_cannot_be_read_is_named_and_the_others_are_kept() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("2.conf"), b"{\"token\": \"\xff\"}").unwrap();
        fs::write(directory.path().join("1.conf"), vec![b' '; 70_000]).unwrap();
        let mut all = Files::default();
        all.add_each(Role::Cni, Some(directory.path().display().to_string()), &["conf"]);
        assert_eq!(Vec::from_iter(all.files.iter().map(|file| &file.text)), [r#"{"token": "[redacted]"}"#]);
        assert!(all.unread[0].to_string().ends_with("1.conf: it is longer than 65536 bytes"));
    }
}
