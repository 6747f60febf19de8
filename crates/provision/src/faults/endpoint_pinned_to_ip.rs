//! Writes the control plane's address into admin.conf, kube-proxy's ConfigMap and `cluster-info`.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
};

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("endpoint-pinned-to-ip", |at| Box::pin(inject(at))).before(Moment::Restart).cluster_wide();

/// Leaves the cluster as kubeadm makes it without a `controlPlaneEndpoint`, but for the kubelets.
async fn inject(at: &Target) -> Result<()> {
    let (name, address) = (format!("//{}:", at.node.name), format!("//{}:", at.node.address().await?));
    at.edit("/etc/kubernetes/admin.conf", &format!("s|{name}|{address}|")).await?;
    for (namespace, map) in [("kube-system", "kube-proxy"), ("kube-public", "cluster-info")] {
        let api = Api::<ConfigMap>::namespaced(at.client.clone(), namespace);
        let mut data = api.get(map).await?.data.unwrap_or_default();
        data.values_mut().for_each(|text| *text = text.replace(&name, &address));
        api.patch(map, &PatchParams::default(), &Patch::Merge(json!({ "data": data }))).await?;
    }
    Ok(())
}
