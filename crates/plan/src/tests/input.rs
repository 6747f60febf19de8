use super::*;

const CLEAN: &str = "name: nightly
kubernetes: \"1.34\"
cni: routed
pools:
  - { name: a, count: 2, labels: { tier: \"1.30\" } }
  - { name: b, count: 2, labels: { tier: \"1.30\" }, taints: [{ key: k, value: v, effect: NoSchedule }] }
probes: [dns, api]
deadlines: { network: 90s }
steps:
  - restart: {}
";

#[test]
fn every_usual_way_of_writing_gives_the_same_plan() {
    let json = r#"{"$schema": "x", "name":"nightly","kubernetes":"v1.34","cni":"routed","probes":["dns","api"],
	"pools":[{"name":"a","count":2,"labels":{"tier":"1.30"}},{"name":"b","count":2,"labels":{"tier":1.30},"taints":["k=v:NoSchedule"]}],
	"deadlines":{"network":"1m30s"},"steps":[{"restart":null}]}"#;
    let anchored = CLEAN
        .replace("- { name: a", "- &pool { name: a")
        .replace("name: b, count: 2, labels: { tier: \"1.30\" }", "<<: *pool, name: b");
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("---\n# A comment.\n{}", CLEAN.replace("routed", "routed  # Another.")),
        CLEAN.replace('"', "").replace("routed", "Routed"),
        CLEAN.replace("90s", "1m30s").replace("[dns, api]", "dns, api").replace("restart: {}", "restart"),
        CLEAN.replace("restart: {}", "restart:") + "faults:\nconfigs:\nranges:\nuse:\n",
        format!("{CLEAN}---\r\n"),
        anchored,
        json.to_owned(),
    ];
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = plan(CLEAN, |_| {}).unwrap();
    assert_eq!((clean.pools[1].labels["tier"].as_str(), clean.deadlines_ms.values().sum::<u64>()), ("1.30", 90_000));
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let plan = resolved(&bytes, |_| {}).map(|resolved| resolved.plan);
        assert_eq!(plan.as_ref(), Ok(&clean), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn an_unquoted_version_keeps_its_zero_wherever_it_is() {
    let yaml = "# Ünïcode shifts the bytes.\r\nkubernetes: 1.40\r\nbase: b\r\nuse: p\r\nconfigs: {p: [{op: add, path: /runtimeConfig/a, value: 1.30}]}";
    let base = format!("\u{feff}{BASE}nodes: [{{role: control-plane, labels: {{a: &v 1.20, b: *v, c: 0x1F}}}}]");
    let resolved = resolved(yaml, |given| given.base = base).unwrap();
    assert_eq!((resolved.plan.kubernetes.minor, &resolved.kind_config["runtimeConfig"]["a"]), (40, &"1.30".into()));
    assert_eq!(
        resolved.kind_config["nodes"][0]["labels"],
        serde_json::json!({ "a": "1.20", "b": "1.20", "c": "0x1F" })
    );
}

#[test]
fn a_fault_is_refused_with_its_line() {
    for (text, why) in [
        ("name: a\npols: []", "the nearest is `pools`"),
        ("pools:\n  - skipPreflights: All", "the nearest is `skipPreflight`"),
        ("steps:\n  - restart: { rotateIP: true }", "the nearest is `rotateIp`"),
        ("steps:\n  - restrat: {}", "the nearest is `restart`"),
        ("steps:\n  - upgrade", "needs a version"),
        ("steps:\n  - { restart: , rotateIp: true }", "a step has one key"),
        ("deadlines:\n  netwrok: 5s", "the nearest is `network`"),
        ("deadlines:\n  network: 90", "like 90s or 1m30s"),
        ("deadlines:\n  network: -5s", "from 1s to 24h"),
        ("name: a\ncni: flannel", "choose from auto, calico, routed"),
        ("name: a\nkubernetes: latest", "not a Kubernetes version"),
        ("name: a\nkubernetes: 1.30", "1.30 is too old"),
        ("name: a\nexposure: full", "only to `topology: split`"),
        ("name: a\nprobes: [restart]", "unknown probe"),
        ("pools:\n  - name: Big Pool", "cannot name a pool"),
        ("pools:\n  - count: -1", "-1"),
        ("pools:\n  - skipPreflight: [KubeadmSkew]", "the nearest is `KubeadmVersionSkew`"),
        ("pools:\n  - labels: { a: b c }", "cannot be a label"),
        ("pools:\n  - labels: { nodeproof/pool: b }", "nodeproof goes by it"),
        ("pools:\n  - taints: [a=b]", "dedicated=batch:NoSchedule"),
        ("pools:\n  - taints: [a:Never]", "unknown effect"),
        ("pools:\n  - taints: [a:NoSchedule, a=b:NoSchedule]", "given twice"),
        ("pools: [{name: a},\n  {name: a}]", "two pools"),
        ("name: a\nname: b", "this key is a duplicate"),
        ("pools:\n  - labels: { a: }", "write \"\" for an empty one"),
        ("use:\n  - id: ranges", "put it in quotes"),
        ("name: a\nexpect: { causes: dns-dwn }", "the nearest is `dns-down`"),
        ("steps:\n  - restart: { rotateIp: true, swapIps: true }", "not both"),
        ("# Pasted.\nname:\u{a0}a", "Line 2 has a no-break space"),
        ("steps:\n  - restart: { nodes: [worker3] }\n  - join", "no node \"worker3\""),
        ("steps:\n  - restart: { nodes: [worker], swapIps: true }", "takes two workers"),
        ("steps:\n  - join: { pool: genral }", "the nearest is `general`"),
        ("steps:\n  - upgrade: { kubernetes: 1.36 }", "one minor at a time"),
        ("steps:\n  - upgrade: { kubernetes: 1.33 }", "is no upgrade"),
        ("cni: routed\nfaults: [{code: policy-not-enforced}]", "takes Calico"),
    ] {
        assert_refused(plan(text, |_| {}), "s.yaml, line 2: ", why);
    }
}

#[test]
fn what_is_empty_binary_or_past_a_limit_is_refused() {
    let patch = |value: &str| format!("configs:\n  a:\n    - {{ op: add, path: /x, value: {value} }}\n");
    let tenfold = |level: usize| format!("&l{level} [{}]", format!("*l{},", level - 1).repeat(10));
    let laughs = format!("[&l0 x, {}]", (1..10).map(tenfold).collect::<Vec<_>>().join(", "));
    let long_aliases = format!("[&a {}, {}]", "x".repeat(100_000), "*a,".repeat(20));
    let doubling = (0..40).map(|n| format!("    - {{ op: copy, from: /networking, path: /networking/{n} }}\n"));
    for (text, why) in [
        (String::new(), "is empty"),
        ("---\n# Nothing yet.\n".to_owned(), "is empty"),
        ("name: \0".to_owned(), "UTF-8"),
        ("#".repeat(MAX_FILE_BYTES + 1), "at most 256 KiB"),
        (patch(&format!("{}{}", "[".repeat(40), "]".repeat(40))), "may nest 32 deep"),
        (patch(&"[".repeat(100_000)), "may nest 32 deep"),
        (patch(&laughs), "20000 values"),
        (patch(&long_aliases), "1 MiB of text"),
        (format!("use: a\nconfigs:\n  a:\n{}", doubling.collect::<String>()), "a configuration of 1 MiB"),
    ] {
        assert_refused(plan(&text, |_| {}), "s.yaml", why);
    }
}

#[test]
fn the_published_schema_is_the_one_that_is_read() {
    let published: serde_json::Value =
        serde_json::from_str(include_str!("../../../../docs/scenario.schema.json")).unwrap();
    assert!(published == Scenario::json_schema(), "run `cargo xtask generate`");
}
