//! An API server for any number of healthy nodes, whose pods run at once and whose agents always succeed.
//!
//! It is here to count what a round asks for. Whether the probes tell the truth is tested on real clusters.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{
        FromRequestParts, Request, State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, channel::mpsc, future::OptionFuture};
use nodeproof_agent::{HTTP_PORT, Numbered, PodInfo, Reply, TaskResult, greeting};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Cluster {
    /// By `namespace/resource`, in the order of their creation. A resource version is a place in that.
    objects: HashMap<String, Vec<Value>>,
    watchers: HashMap<String, Vec<mpsc::UnboundedSender<Value>>>,
    /// By method and resource.
    pub requests: BTreeMap<String, usize>,
    pub forbids_watches: bool,
    pub delays: Delays,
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

pub type Shared = Arc<Mutex<Cluster>>;

impl Cluster {
    pub fn of(nodes: usize) -> Cluster {
        let mut cluster = Cluster::default();
        let ready = json!([{ "type": "Ready", "status": "True" }]);
        for number in 0..=nodes {
            let (name, labels) = match number {
                0 => ("cp".to_owned(), json!({ "node-role.kubernetes.io/control-plane": "" })),
                _ => (format!("n{number}"), json!({})),
            };
            let addresses = json!([{ "type": "InternalIP", "address": address(number) }]);
            let status = json!({ "conditions": ready, "addresses": addresses });
            cluster.add("/nodes", json!({ "metadata": { "name": name, "labels": labels }, "status": status }));
            for set in ["calico-node", "kube-proxy"] {
                let metadata = json!({ "name": format!("{set}-{name}"), "ownerReferences": [{ "name": set }] });
                let status = json!({ "conditions": ready });
                cluster.add("/pods", json!({ "metadata": metadata, "spec": { "nodeName": name }, "status": status }));
            }
        }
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

    fn add(&mut self, place: &str, mut object: Value) -> Value {
        let all = self.objects.entry(place.to_owned()).or_default();
        object["metadata"]["resourceVersion"] = (all.len() + 1).to_string().into();
        all.push(object.clone());
        self.watchers.entry(place.to_owned()).or_default().retain(|it| it.unbounded_send(object.clone()).is_ok());
        object
    }

    fn create(&mut self, namespace: &str, resource: &str, mut object: Value) -> Value {
        let (name, place) = (object["metadata"]["name"].clone(), format!("{namespace}/{resource}"));
        let ip = address(self.objects.get(&place).map_or(0, Vec::len));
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
                (object["status"], self.volumes) = (json!({ "phase": "Bound" }), self.volumes + 1);
                self.most_volumes = self.most_volumes.max(self.volumes);
            }
            "pods" => {
                let terms =
                    "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
                let node = object.pointer(&format!("{terms}/0/matchFields/0/values/0")).cloned();
                let message = json!(reply("", 1)).to_string();
                let ended = |name| json!({ "name": name, "state": { "terminated": { "message": message } } });
                object["spec"]["nodeName"] = node.into();
                object["status"] = json!({
                    "conditions": [{ "type": "Ready", "status": "True" }],
                    "podIPs": [{ "ip": ip }],
                    "containerStatuses": [{ "name": "writer", "state": { "running": {} } }, ended("agent")],
                });
            }
            _ => {}
        }
        self.add(&place, object)
    }

    /// A pod's uid is its name, and so is a Service's.
    fn publish(&mut self, namespace: &str, name: &Value, service: &Value) {
        let Some(pod) = service["spec"]["selector"].get("nodeproof/pod") else { return };
        let labels = json!({ "kubernetes.io/service-name": name });
        let metadata = json!({ "name": name, "labels": labels, "ownerReferences": [{ "uid": name }] });
        let slice = json!({ "metadata": metadata, "endpoints": [{ "targetRef": { "uid": pod } }] });
        self.add(&format!("{namespace}/endpointslices"), slice);
    }
}

fn address(number: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a00_0001 + number as u32)
}

pub fn reply(identity: &str, tasks: usize) -> Reply {
    let result = TaskResult::of(Ok("fine".to_owned()));
    Reply { pod: PodInfo { identity: identity.to_owned(), ..PodInfo::default() }, results: vec![result; tasks] }
}

pub fn router(cluster: Shared) -> Router {
    Router::new().fallback(answer).with_state(cluster)
}

async fn answer(State(cluster): State<Shared>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.expect("the body comes whole");
    let upgrade = WebSocketUpgrade::from_request_parts(&mut parts, &()).await;
    let query: HashMap<_, _> = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).collect();
    let path: Vec<&str> = parts.uri.path().split('/').skip_while(|part| *part != "v1").skip(1).collect();
    let (namespace, resource, rest) = match path.as_slice() {
        [] => return "ok".into_response(),
        ["namespaces", namespace, resource, rest @ ..] => (*namespace, *resource, rest),
        [resource, rest @ ..] => ("", *resource, rest),
    };
    let delays = cluster.lock().expect("nothing panics").delays;
    let delay = match rest {
        [] if String::from_utf8_lossy(&body).contains(r#""name":"once-"#) => Some(delays.one_shot),
        [] if resource == "pods" && parts.method == Method::POST => Some(delays.pod),
        [_, "log"] => Some(delays.logs),
        [_, "exec"] => Some(delays.exec),
        _ => None,
    };
    OptionFuture::from(delay.map(tokio::time::sleep)).await;
    let shared = cluster.clone();
    let (mut cluster, place) = (cluster.lock().expect("nothing panics"), format!("{namespace}/{resource}"));
    let verb = if query.contains_key("watch") { "WATCH" } else { parts.method.as_str() };
    *cluster.requests.entry(format!("{verb} {resource} {}", rest.get(1).unwrap_or(&"")).trim().into()).or_default() +=
        1;
    let all = |cluster: &Cluster| cluster.objects.get(&place).cloned().unwrap_or_default();
    match (&parts.method, rest) {
        (&Method::POST, []) => {
            Json(cluster.create(namespace, resource, serde_json::from_slice(&body).expect("it is JSON")))
                .into_response()
        }
        (&Method::PATCH, [name]) => {
            cluster.publish(namespace, &json!(name), &serde_json::from_slice(&body).expect("it is JSON"));
            Json(json!({})).into_response()
        }
        (&Method::DELETE, _) => {
            if let ("pods", [name]) = (resource, rest) {
                let metadata = json!({ "name": name, "namespace": namespace, "deletionGracePeriodSeconds": 0 });
                cluster.add(&place, json!({ "metadata": metadata }));
            }
            cluster.volumes -= usize::from(resource == "persistentvolumeclaims");
            Json(json!({ "kind": "Status", "status": "Success" })).into_response()
        }
        (_, [pod, "log" | "proxy", ..]) => {
            greeting(&format!("{namespace}/{}", pod.split(':').next().unwrap_or_default())).into_response()
        }
        (_, [pod, way @ ("exec" | "portforward")]) => {
            let socket = upgrade.expect("it takes a WebSocket").protocols(["v4.channel.k8s.io"]);
            let identity = format!("{namespace}/{pod}");
            match *way {
                "exec" => socket.on_upgrade(move |socket| session(socket, identity, shared)),
                _ => socket.on_upgrade(move |socket| forward(socket, identity)),
            }
        }
        (_, [_]) => all(&cluster).pop().map_or(StatusCode::NOT_FOUND.into_response(), |it| Json(it).into_response()),
        _ if verb == "WATCH" && cluster.forbids_watches => {
            let status = json!({ "kind": "Status", "status": "Failure", "reason": "Forbidden", "code": 403 });
            (StatusCode::FORBIDDEN, Json(status)).into_response()
        }
        _ if verb == "WATCH" => {
            let (sender, later) = mpsc::unbounded();
            let missed = all(&cluster).into_iter().skip(query["resourceVersion"].parse().expect("it is one of ours"));
            cluster.watchers.entry(place.clone()).or_default().push(sender);
            let line = |object| {
                Ok::<_, Infallible>(Bytes::from(format!("{}\n", json!({ "type": "ADDED", "object": object }))))
            };
            Body::from_stream(futures::stream::iter(missed).chain(later).map(line)).into_response()
        }
        _ => {
            let items = all(&cluster);
            Json(json!({ "metadata": { "resourceVersion": items.len().to_string() }, "items": items })).into_response()
        }
    }
}

/// The first byte of a message names its stream.
async fn session(mut socket: WebSocket, identity: String, cluster: Shared) {
    let count = |change: &dyn Fn(&mut Cluster)| change(&mut cluster.lock().expect("nothing panics"));
    count(&|it| (it.sessions, it.most_sessions) = (it.sessions + 1, it.most_sessions.max(it.sessions + 1)));
    let (printed, mut input) = (|line: Value| Message::binary(format!("\x01{line}\n")), Vec::<u8>::new());
    let _ = socket.send(printed(json!(reply(&identity, 0).pod))).await;
    while let Some(Ok(Message::Binary(bytes))) = socket.recv().await {
        input.extend(&bytes[1..]);
        while let Some(end) = input.iter().position(|byte| *byte == b'\n') {
            let line: Vec<u8> = input.drain(..=end).collect();
            let Numbered::<nodeproof_agent::Request> { id, body } =
                serde_json::from_slice(&line).expect("it is a request");
            count(&|it| it.tasks += body.tasks.len());
            let _ = socket.send(printed(json!(Numbered { id, body: reply("", body.tasks.len()).results }))).await;
        }
    }
    count(&|it| it.sessions -= 1);
}

/// Each of the two streams begins with the port.
async fn forward(mut socket: WebSocket, identity: String) {
    let [low, high] = HTTP_PORT.to_le_bytes();
    for message in [vec![0, low, high], vec![1, low, high], format!("\0{}", greeting(&identity)).into_bytes()] {
        let _ = socket.send(Message::binary(message)).await;
    }
    while let Some(Ok(_)) = socket.recv().await {}
}
