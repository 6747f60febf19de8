use nodeproof_model::{CheckTarget, Endpoint, Probe, Probing};

use super::*;

const CLEAN: &str = "checks:
  - { name: database, tcp: \"db.shop.svc:5432\" }
  - { name: no-admin, http: \"http://admin.ops.svc/\", expect: denied }
  - name: fuse
    selector: pool=build
    timeout: 90s
    pod: { containers: [{ name: c, image: busybox, command: [test, -e, /dev/fuse], resources: { limits: { cpu: \"1\" } } }] }
limits: { loss: 0.5%, throughput: 20Mbit, latency: 50ms }
waive:
  - { probe: pod-network, protocol: udp, reason: only TCP is allowed }
  - { probe: database, reason: it is being moved }
probes: [dns, fuse]
";

fn probing(yaml: &str) -> Result<Probing, Invalid> {
    plan(yaml, |_| {}).map(|plan| plan.probing)
}

#[test]
fn checks_are_probes_and_every_usual_spelling_means_the_same() {
    let clean = probing(CLEAN).unwrap();
    assert_eq!(clean.checks[0].target, CheckTarget::Tcp(Endpoint { host: "db.shop.svc".into(), port: 5432 }));
    assert_eq!((clean.checks[1].denied, clean.checks[2].timeout_ms), (true, Some(90_000)));
    assert_eq!(clean.limits.to_string(), "loss 0.5%, latency 50 ms, throughput 20 Mbit/s");
    let chosen = clean.chosen(&[clean.checks[2].probe()]);
    assert!(
        chosen.contains(&Probe::Scheduler)
            && chosen.ends_with(&[clean.checks[2].probe()])
            && !chosen.contains(&Probe::Dns)
    );
    for (usual, other) in [
        ("\"db.shop.svc:5432\"", "tcp://db.shop.svc:5432"),
        ("\"db.shop.svc:5432\"", "db.shop.svc:5432"),
        ("ops.svc/", "ops.svc:80"),
        ("denied", "Denied"),
        ("0.5%", "0.5 %"),
        ("20Mbit", "20 Mbit/s"),
        ("20Mbit", "20Mbps"),
        ("20Mbit", "0.02gbit"),
        ("udp", "UDP"),
        ("cpu: \"1\"", "cpu: 1"),
        ("\n", "\r\n"),
    ] {
        assert_eq!(probing(&CLEAN.replace(usual, other)).as_ref(), Ok(&clean), "{other}");
    }
    assert_eq!(probing("checks:\nlimits:\nwaive:\negress:\n"), Ok(Probing::default()));
}

#[test]
fn what_is_wrong_or_ambiguous_is_refused_with_its_line() {
    for (right, wrong, line, why) in [
        ("svc:5432", "svc", 2, "is not HOST:PORT"),
        ("svc:5432", "svc:70000", 2, "is not HOST:PORT"),
        ("name: database", "name: dns", 2, "built-in probe"),
        ("name: database", "name: My DB", 2, "cannot name a check"),
        ("name: no-admin", "name: database", 3, "two checks are named"),
        ("5432\"", "5432\", dns: db", 2, "exactly one of"),
        ("5432\"", "5432\", status: 200", 2, "goes with `http`"),
        ("http://admin", "admin", 3, "is not a URL"),
        ("http://admin", "http://me:secret@admin", 3, "no user or password"),
        ("denied", "blocked", 3, "choose from allowed, denied"),
        ("pool=build", "pool build", 5, "not a label selector"),
        ("90s", "90", 6, "not a time"),
        ("command:", "comand:", 7, "no containers.0.comand"),
        ("/dev/fuse", "5", 7, "put it in quotes"),
        ("image: busybox, ", "", 7, "needs an `image`"),
        ("pod: {", "pod: { nodeName: a,", 7, "takes no `nodeName`"),
        ("0.5%", "0.5", 8, "not a percentage"),
        ("20Mbit", "20MB", 8, "not a rate in bits"),
        ("20Mbit", "20MBps", 8, "not a rate in bits"),
        (", reason: only TCP is allowed", "", 10, "reason"),
        ("only TCP is allowed", "' '", 10, "needs a reason"),
        ("probe: pod-network", "probe: scheduler", 10, "cannot be waived"),
        ("probe: database", "probe: databse", 11, "the nearest is `database`"),
        ("[dns, fuse]", "[dns, soak]", 12, "only with --soak"),
    ] {
        assert_refused(probing(&CLEAN.replacen(right, wrong, 1)), &format!("s.yaml, line {line}:"), why);
    }
}
