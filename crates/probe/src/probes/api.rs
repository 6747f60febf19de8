//! A pod makes an authenticated TLS request to the `kubernetes` Service, by address and by name.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::Service;
use kube::Api;
use nodeproof_agent::Task;
use nodeproof_model::Path;

use super::dns;
use crate::{
    Seen,
    channel::Check,
    harness,
    lab::{Lab, Station},
    pods::SERVICE_ACCOUNT,
    poll::read,
    services,
};

pub(crate) async fn probe(lab: &Lab<'_>, station: &Station) -> Seen {
    let address = service_address(lab).await?;
    let user = format!("system:serviceaccount:{}:{SERVICE_ACCOUNT}", lab.namespace);
    let check = |path, host| Check::new(path, Task::Api { host, port: address.port(), user: user.clone() });
    let by_name = check(Path::ApiByName, dns::api_name(lab, station));
    station.run(lab, vec![check(Path::ApiByIp, address.ip().to_string()), by_name]).await
}

pub(crate) async fn service_address(lab: &Lab<'_>) -> Seen<SocketAddr> {
    const DOING: &str = "reading the kubernetes Service";
    let api = Api::<Service>::namespaced(lab.client.clone(), "default");
    let find = || async {
        services::address(&read(DOING, || api.get("kubernetes")).await?)
            .ok_or_else(|| harness(DOING, "it has no address"))
    };
    lab.api_address.get_or_init(find).await.clone()
}
