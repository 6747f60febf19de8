//! Answers requests.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::{
    Json,
    body::Body,
    extract::{FromRequestParts, Request, State, WebSocketUpgrade},
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, future::OptionFuture};
use nodeproof_agent::greeting;
use serde_json::{Value, json};

use crate::{
    agent::{Session, forward, session},
    cluster::Cluster,
};

pub(crate) type Shared = Arc<Mutex<Cluster>>;

fn refusal(code: StatusCode, reason: &str) -> Response {
    (code, Json(json!({ "kind": "Status", "status": "Failure", "reason": reason, "code": code.as_u16() })))
        .into_response()
}

pub(crate) async fn answer(State(cluster): State<Shared>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.expect("the body comes whole");
    let upgrade = WebSocketUpgrade::from_request_parts(&mut parts, &()).await;
    let query: HashMap<_, _> = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).collect();
    let path: Vec<&str> = parts.uri.path().split('/').skip_while(|part| *part != "v1").skip(1).collect();
    let (namespace, resource, rest) = match path.as_slice() {
        [] => return Json(json!({ "gitVersion": "v1.34.3" })).into_response(),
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
    let (object, fields) = (serde_json::from_slice::<Value>(&body).unwrap_or_default(), query.get("fieldSelector"));
    let (fields, number) =
        (fields.map_or("", AsRef::as_ref), |key: &str| query.get(key).and_then(|it| it.parse().ok()));
    let exists = resource == "leases"
        && object["metadata"]["name"].as_str().is_some_and(|name| cluster.at(&place).get(name).is_some());
    match (&parts.method, rest) {
        (&Method::POST, []) if query.contains_key("dryRun") => Json(object).into_response(),
        (&Method::POST, []) if exists => refusal(StatusCode::CONFLICT, "AlreadyExists"),
        (&Method::POST, []) => Json(cluster.create(namespace, resource, object)).into_response(),
        (&Method::PATCH, [name, ..]) if ["nodes", "leases"].contains(&resource) => {
            patch(&mut cluster, &place, name, object)
        }
        (&Method::PATCH, [name]) => {
            cluster.publish(namespace, &json!(name), &object);
            Json(json!({})).into_response()
        }
        (&Method::DELETE, _) => {
            match (resource, rest) {
                ("pods", [name]) => cluster.stop_pod(&place, name),
                ("namespaces", [name]) => cluster.at(&place).remove(name),
                _ => {}
            }
            cluster.volumes -= usize::from(resource == "persistentvolumeclaims");
            Json(json!({ "kind": "Status", "status": "Success" })).into_response()
        }
        (_, [pod, "log" | "proxy", ..]) => {
            greeting(&format!("{namespace}/{}", pod.split(':').next().unwrap_or_default())).into_response()
        }
        (_, [pod, way @ ("exec" | "portforward")]) => {
            let socket = upgrade.expect("it takes a WebSocket").protocols(["v4.channel.k8s.io"]);
            let (identity, mishap) = (format!("{namespace}/{pod}"), cluster.mishap);
            match *way {
                "exec" => socket.on_upgrade(move |socket| {
                    session(socket, identity, mishap, move |event| {
                        count(&mut shared.lock().expect("nothing panics"), event)
                    })
                }),
                _ => socket.on_upgrade(move |socket| forward(socket, identity)),
            }
        }
        (_, [name]) => match cluster.at(&place).get(name) {
            Some(found) => Json(found).into_response(),
            None => refusal(StatusCode::NOT_FOUND, "NotFound"),
        },
        _ if verb == "WATCH" && cluster.forbids_watches => refusal(StatusCode::FORBIDDEN, "Forbidden"),
        _ if verb == "WATCH" => {
            let lines = cluster.at(&place).watch(fields, number("resourceVersion").unwrap_or(0));
            Body::from_stream(lines.map(Ok::<_, Infallible>)).into_response()
        }
        _ => {
            let page =
                (number("continue").unwrap_or(0), number("limit").filter(|_| cluster.has_pages).unwrap_or(usize::MAX));
            Json(cluster.at(&place).list(fields, page)).into_response()
        }
    }
}

/// A merge patch, but for a node's conditions, which are merged by their type.
fn patch(cluster: &mut Cluster, place: &str, name: &str, mut patch: Value) -> Response {
    let Some(mut object) = cluster.at(place).get(name).cloned() else {
        return refusal(StatusCode::NOT_FOUND, "NotFound");
    };
    let differs =
        |path: &str| patch.pointer(path).zip(object.pointer(path)).is_some_and(|(a, b)| !a.is_null() && a != b);
    if ["/metadata/uid", "/metadata/resourceVersion", "/spec/holderIdentity"].into_iter().any(differs) {
        return refusal(StatusCode::CONFLICT, "Conflict");
    }
    if let Some(Value::Array(new)) = patch.pointer_mut("/status/conditions") {
        let old = object["status"]["conditions"].as_array().into_iter().flatten();
        new.extend(Vec::from_iter(old.filter(|it| new.iter().all(|one| one["type"] != it["type"])).cloned()));
    }
    json_patch::merge(&mut object, &patch);
    Json(cluster.add(place, object)).into_response()
}

fn count(cluster: &mut Cluster, event: Session) {
    match event {
        Session::Began => cluster.sessions += 1,
        Session::Asked(tasks) => cluster.tasks += tasks,
        Session::Ended => cluster.sessions -= 1,
    }
    cluster.most_sessions = cluster.most_sessions.max(cluster.sessions);
}
