//! The simulated cluster's state, and what its controllers and kubelets would do.

use std::{
    collections::{BTreeMap, HashMap},
    net::Ipv4Addr,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    agent::{Mishap, reply},
    objects::Objects,
};

#[derive(Default)]
pub struct Cluster {
    /// By `namespace/resource`.
    pub(crate) objects: HashMap<String, Objects>,
    /// By method and resource.
    pub requests: BTreeMap<String, usize>,
    pub forbids_watches: bool,
    /// As `patch nodes`.
    pub denied: Vec<&'static str>,
    /// Whether a list's `limit` counts.
    pub has_pages: bool,
    /// By node, the phase in which its pods stay. On any other they run.
    pub phases: HashMap<String, &'static str>,
    /// Until [`Cluster::bind_claims`].
    pub leaves_claims_pending: bool,
    pub delays: Delays,
    pub mishap: Option<Mishap>,
    pub tasks: usize,
    pub sessions: usize,
    pub most_sessions: usize,
    pub volumes: usize,
    pub most_volumes: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Delays {
    pub pod: Duration,
    /// Of a pod that stands in for exec.
    pub one_shot: Duration,
    pub logs: Duration,
    pub exec: Duration,
}

impl Cluster {
    pub fn of(nodes: usize) -> Cluster {
        let mut cluster = Cluster::default();
        cluster.join("cp", json!({ "metadata": { "labels": { "node-role.kubernetes.io/control-plane": "" } } }));
        (1..=nodes).for_each(|number| cluster.join(&format!("n{number}"), json!({})));
        for name in ["calico-node", "kube-proxy"] {
            cluster.add("/daemonsets", json!({ "metadata": { "name": name } }));
        }
        let annotations = json!({ "storageclass.kubernetes.io/is-default-class": "true" });
        cluster.add("/storageclasses", json!({ "metadata": { "name": "disk", "annotations": annotations } }));
        cluster.create(
            "default",
            "services",
            json!({ "metadata": { "name": "kubernetes" }, "spec": { "ports": [{}] } }),
        );
        cluster.create(
            "kube-system",
            "services",
            json!({ "metadata": { "name": "kube-dns" }, "spec": { "ports": [] } }),
        );
        // DNS grows with the cluster, as its autoscaler would have it.
        let servers: Vec<Value> = (0..=nodes / 8).map(|number| json!({ "addresses": [address(number)] })).collect();
        let owners = json!([{ "uid": "kube-dns" }]);
        cluster.add(
            "kube-system/endpointslices",
            json!({ "metadata": { "ownerReferences": owners }, "endpoints": servers }),
        );
        cluster
    }

    /// Adds a Ready node, with `more` laid over it.
    pub fn join(&mut self, name: &str, more: Value) {
        let (number, now) = (self.at("/nodes").version(), format!("{:.0}", jiff::Timestamp::now()));
        let ready = json!([{ "type": "Ready", "status": "True", "lastTransitionTime": now }]);
        let addresses = json!([{ "type": "InternalIP", "address": address(number) }]);
        let status = json!({ "conditions": ready, "addresses": addresses });
        let mut node = json!({ "metadata": { "name": name, "uid": format!("{name}-{number}") }, "status": status });
        json_patch::merge(&mut node, &more);
        self.add("/nodes", node);
        self.add("kube-node-lease/leases", json!({ "metadata": { "name": name } }));
        for set in ["calico-node", "kube-proxy"] {
            let metadata =
                json!({ "name": format!("{set}-{name}"), "ownerReferences": [{ "name": set, "kind": "DaemonSet" }] });
            let status = json!({ "conditions": ready });
            self.add("/pods", json!({ "metadata": metadata, "spec": { "nodeName": name }, "status": status }));
        }
    }

    /// Replaces the status of a DaemonSet's pod on a node.
    pub fn set_daemon_status(&mut self, set: &str, node: &str, status: Value) {
        let mut pod = self.at("/pods").get(&format!("{set}-{node}")).cloned().unwrap_or_default();
        pod["status"] = status;
        self.add("/pods", pod);
    }

    pub fn leave(&mut self, node: &str) {
        self.at("/nodes").remove(node);
    }

    /// As a merge patch does.
    pub fn change(&mut self, name: &str, patch: &Value) {
        let mut node = self.node(name);
        json_patch::merge(&mut node, patch);
        self.add("/nodes", node);
    }

    pub fn bind_claims(&mut self) {
        for (_, claims) in self.objects.iter_mut().filter(|(place, _)| place.ends_with("/persistentvolumeclaims")) {
            for mut claim in Vec::from_iter(claims.all().cloned()) {
                claim["status"]["phase"] = "Bound".into();
                claims.put(claim);
            }
        }
    }

    pub fn node(&mut self, name: &str) -> Value {
        self.at("/nodes").get(name).cloned().unwrap_or_default()
    }

    /// `place` is `namespace/resource`.
    pub fn all(&mut self, place: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.at(place).all()
    }

    pub(crate) fn at(&mut self, place: &str) -> &mut Objects {
        self.objects.entry(place.to_owned()).or_default()
    }

    pub(crate) fn add(&mut self, place: &str, object: Value) -> Value {
        self.at(place).put(object)
    }

    pub(crate) fn create(&mut self, namespace: &str, resource: &str, mut object: Value) -> Value {
        let (name, place) = (object["metadata"]["name"].clone(), format!("{namespace}/{resource}"));
        let ip = address(self.at(&place).version());
        (object["metadata"]["uid"], object["metadata"]["namespace"]) = (name.clone(), namespace.into());
        match resource {
            "services" => {
                (object["spec"]["clusterIP"], object["spec"]["clusterIPs"]) = (json!(ip), json!([ip]));
                object["spec"]["ports"]
                    .as_array_mut()
                    .into_iter()
                    .flatten()
                    .for_each(|port| port["nodePort"] = 1.into());
                self.publish(namespace, &name, &object);
            }
            "persistentvolumeclaims" => {
                let phase = if self.leaves_claims_pending { "Pending" } else { "Bound" };
                (object["status"], self.volumes) = (json!({ "phase": phase }), self.volumes + 1);
                self.most_volumes = self.most_volumes.max(self.volumes);
            }
            "selfsubjectaccessreviews" => {
                let [verb, resource, part] = ["verb", "resource", "subresource"]
                    .map(|key| object["spec"]["resourceAttributes"][key].as_str().unwrap_or_default());
                let asked = format!("{verb} {resource}/{part}");
                return json!({ "status": { "allowed": !self.denied.contains(&asked.trim_end_matches('/')) } });
            }
            "pods" => {
                let terms =
                    "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
                let node = object.pointer(&format!("{terms}/0/matchFields/0/values/0")).cloned();
                let lingers = object["spec"]["containers"][0]["args"][0] == "linger";
                let running = json!([{ "name": "agent", "state": { "running": {} } }]);
                let containers = if lingers { running } else { ended(&object) };
                object["spec"]["nodeName"] = node.into();
                object["status"] = json!({
                    "conditions": [{ "type": "Ready", "status": "True" }],
                    "podIPs": [{ "ip": ip }],
                    "containerStatuses": containers,
                });
                if let Some(phase) = object["spec"]["nodeName"].as_str().and_then(|node| self.phases.get(node)) {
                    object["status"] = json!({ "phase": phase });
                }
            }
            _ => {}
        }
        self.add(&place, object)
    }

    /// As its kubelet confirms a deletion.
    pub(crate) fn stop_pod(&mut self, place: &str, name: &str) {
        let Some(mut pod) = self.at(place).get(name).cloned() else { return };
        pod["status"]["containerStatuses"] = ended(&pod);
        pod["metadata"]["deletionGracePeriodSeconds"] = 0.into();
        self.add(place, pod);
    }

    /// A pod's uid is its name, and so is a Service's.
    pub(crate) fn publish(&mut self, namespace: &str, name: &Value, service: &Value) {
        let Some(pod) = service["spec"]["selector"].get("nodeproof/pod") else { return };
        let labels = json!({ "kubernetes.io/service-name": name });
        let metadata = json!({ "name": name, "labels": labels, "ownerReferences": [{ "uid": name }] });
        let slice = json!({ "metadata": metadata, "endpoints": [{ "targetRef": { "uid": pod } }] });
        self.add(&format!("{namespace}/endpointslices"), slice);
    }
}

/// The state of a pod's containers once the agent has left its reply to the request in its arguments.
fn ended(pod: &Value) -> Value {
    let request = pod["spec"]["containers"][0]["args"][1].as_str().and_then(|it| serde_json::from_str(it).ok());
    let tasks = request.map_or(0, |request: nodeproof_agent::Request| request.tasks.len());
    json!([{ "name": "agent", "state": { "terminated": { "message": json!(reply("", tasks)).to_string() } } }])
}

fn address(number: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a00_0001 + number as u32)
}
