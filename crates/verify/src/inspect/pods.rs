//! The privileged pods by which someone else's nodes are inspected.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{ContainerState, Event, Namespace, Pod, Secret, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api, Client,
    api::{AttachParams, ListParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use nodeproof_agent::{Answer, PATH_IN_IMAGE, Question};
use nodeproof_host::within;
use nodeproof_node::{State, Trace, Watch};
use nodeproof_probe::{Options, hidden};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    io::AsyncReadExt,
    sync::{Mutex, OnceCell},
};

use super::line::Pipes;
use crate::explained;

const ACCOUNT: &str = "inspect";
/// After this the kubelet ends a pod, whatever has become of nodeproof.
const LIFETIME: Duration = Duration::from_mins(5);
const PATIENCE: Duration = Duration::from_secs(15);
/// For how long a pod that cannot be asked traces.
const UNATTENDED_MS: u64 = 2000;

pub(crate) struct Pods {
    client: Client,
    options: Options,
    namespace: String,
    may_exist: AtomicBool,
    opened: OnceCell<Result<(), String>>,
    /// By node, the pod that waits there for an exec.
    waiting: Mutex<HashMap<String, Pod>>,
}

impl Pods {
    pub fn new(client: Client, mut options: Options) -> Pods {
        let namespace = hidden::of_inspection(&options.settle_namespace());
        Pods {
            client,
            options,
            namespace,
            may_exist: AtomicBool::new(false),
            opened: OnceCell::new(),
            waiting: Mutex::default(),
        }
    }

    async fn create<K>(api: Api<K>, object: Value) -> Result<K>
    where
        K: kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + DeserializeOwned + serde::Serialize,
    {
        let (doing, object) = (format!("creating a {}", K::kind(&())), serde_json::from_value(object)?);
        let create = async {
            match api.create(&PostParams::default(), &object).await {
                // An earlier call that was dropped halfway has made it.
                Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(object.clone()),
                made => Ok(made?),
            }
        };
        within(PATIENCE, "waiting for an answer", create).await.context(doing)
    }

    fn api<K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn open(&self) -> Result<()> {
        let open = async {
            self.may_exist.store(true, Relaxed);
            let namespace = hidden::namespace(&self.namespace, "privileged", &self.options);
            let made = Pods::create(Api::<Namespace>::all(self.client.clone()), namespace).await;
            made.context("it takes a privileged namespace, which deploy/rbac-inspect.yaml allows")?;
            let mut account = json!({ "metadata": { "name": ACCOUNT } });
            if let Some(secret) = &self.options.pull_secret {
                let copy = Pods::create(self.api::<Secret>(), secret.copy()).await?;
                account["imagePullSecrets"] = json!([{ "name": copy.metadata.name }]);
            }
            Pods::create(self.api::<ServiceAccount>(), account).await.map(drop)
        };
        let opened = self.opened.get_or_init(|| async { open.await.map_err(|error| explained(&error)) });
        opened.await.clone().map_err(|why| anyhow!(why))
    }

    pub async fn remove(&self) -> Result<(), String> {
        match self.may_exist.load(Relaxed) {
            true => hidden::remove(&self.client, None, &self.namespace, self.options.deadlines.cleanup).await,
            false => Ok(()),
        }
    }

    /// Starts a pod with a container for each list of arguments, and gives it once they all `are` so.
    async fn start(&self, node: &str, each: &[&[&str]], are: fn(&ContainerState) -> bool) -> Result<Pod> {
        self.open().await?;
        let container = |(number, arguments): (u8, &&[&str])| {
            json!({
                "name": format!("agent-{number}"),
                "image": self.options.agent_image,
                "imagePullPolicy": "IfNotPresent",
                "command": [PATH_IN_IMAGE],
                "args": arguments,
                "resources": { "requests": { "cpu": "0", "memory": "0" }, "limits": { "cpu": "1", "memory": "256Mi" } },
                "securityContext": { "privileged": true, "runAsUser": 0, "runAsGroup": 0 },
            })
        };
        // It needs neither the scheduler nor the CNI, which may be what is broken.
        let spec = json!({
            "nodeName": node,
            "hostNetwork": true,
            "hostPID": true,
            "tolerations": [{ "operator": "Exists" }],
            "serviceAccountName": ACCOUNT,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": LIFETIME.as_secs(),
            "terminationGracePeriodSeconds": 0,
            "containers": Vec::from_iter((0..).zip(each).map(container)),
        });
        let pod = json!({ "metadata": { "generateName": "inspect-" }, "spec": spec });
        // What else a template sets is meant for pods without privilege.
        let template = &self.options.probing.pod_template;
        let kept = ["priorityClassName", "imagePullSecrets"].map(|key| (key.to_owned(), template["spec"][key].clone()));
        let template = json!({ "metadata": template["metadata"], "spec": serde_json::Map::from_iter(kept) });
        let pod = Pods::create(self.api::<Pod>(), hidden::with_template(pod, &template)).await?;
        let name = pod.metadata.name.unwrap_or_default();
        let only_it = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let wait = async {
            let mut changes = Box::pin(watcher(self.api::<Pod>(), only_it).applied_objects());
            while let Some(pod) = changes.try_next().await? {
                if states(&pod).filter(|state| are(state)).count() == each.len() {
                    return Ok(pod);
                }
                refusal(&pod).map_or(Ok(()), |why| Err(anyhow!("{why:.400}")))?;
            }
            bail!("the watch has ended")
        };
        let either = async {
            tokio::select! {
                started = wait => started,
                why = self.sandbox_failure(&name) => Err(anyhow!("{why:.400}")),
            }
        };
        within(self.options.deadlines.pod_start / 2, "waiting for it", either)
            .await
            .context("the node did not run the inspecting pod")
    }

    /// Only events tell of it. It never ends if there is none.
    async fn sandbox_failure(&self, pod: &str) -> String {
        let about = ListParams::default().fields(&format!("involvedObject.name={pod},reason=FailedCreatePodSandBox"));
        loop {
            tokio::time::sleep(Duration::from_secs(3)).await;
            if let Some(event) = self.api::<Event>().list(&about).await.into_iter().flatten().next() {
                return event.message.unwrap_or_default();
            }
        }
    }

    pub async fn has_started_on(&self, node: &str) -> bool {
        self.waiting.lock().await.contains_key(node)
    }

    pub async fn exec(&self, node: &str) -> Result<Pipes> {
        let known = self.waiting.lock().await.get(node).filter(|pod| has_time_left(pod)).cloned();
        let pod = match known {
            Some(pod) => pod,
            None => self.start(node, &[&["wait"]], |state| state.running.is_some()).await?,
        };
        self.waiting.lock().await.insert(node.to_owned(), pod.clone());
        let params = AttachParams::default().container("agent-0").stdin(true).max_stdout_buf_size(256 << 10);
        let (api, name) = (self.api::<Pod>(), pod.metadata.name.unwrap_or_default());
        let exec = async { Ok(api.exec(&name, [PATH_IN_IMAGE, "node"], &params).await?) };
        let mut process = within(PATIENCE, "waiting for exec", exec).await?;
        let ((input, output), errors) =
            process.stdin().zip(process.stdout()).zip(process.stderr()).context("exec gave no pipes")?;
        // The exec ends with the process, so that is kept for as long as its output is.
        let output = tokio_util::io::InspectReader::new(output.chain(errors), move |_| _ = &process);
        Ok(Pipes { input: Box::pin(input), output: Box::pin(output) })
    }

    /// Where exec does not work, a brief state and one trace come back as termination messages.
    pub async fn without_exec(&self, node: &str, watch: Watch) -> Result<(State, Trace)> {
        let (questions, time) =
            ([Question::State, Question::Watch(watch)].map(|it| json!(it).to_string()), UNATTENDED_MS.to_string());
        let each = questions.each_ref().map(|question| ["node-once", question, &time]);
        let pod = self.start(node, &[&each[0], &each[1]], |state| state.terminated.is_some()).await?;
        let messages = states(&pod).filter_map(|state| state.terminated.as_ref()?.message.as_deref());
        match Vec::from_iter(messages.filter_map(|message| serde_json::from_str(message).ok())).as_mut_slice() {
            [Answer::State(state), Answer::Trace(trace)] => Ok((std::mem::take(state), std::mem::take(trace))),
            _ => bail!("exec does not work, and the inspecting pod left no readable message"),
        }
    }
}

/// A soak may come between two uses of a pod.
fn has_time_left(pod: &Pod) -> bool {
    let age = |since: &Time| k8s_openapi::jiff::Timestamp::now().duration_since(since.0).unsigned_abs();
    pod.metadata.creation_timestamp.as_ref().is_some_and(|since| age(since) < LIFETIME / 2)
}

fn states(pod: &Pod) -> impl Iterator<Item = &ContainerState> {
    pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten()).filter_map(|it| it.state.as_ref())
}

/// Why it is no use waiting.
fn refusal(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let waiting = states(pod).filter_map(|state| state.waiting.as_ref()).map(|it| (&it.reason, &it.message));
    let mut stuck =
        waiting.filter(|(reason, _)| reason.as_deref().is_some_and(|it| it.contains("Err") || it.contains("BackOff")));
    let failed = (status.phase.as_deref() == Some("Failed")).then_some((&status.reason, &status.message));
    let (reason, message) = stuck.next().or(failed)?;
    Some(format!("{}: {}", reason.as_deref().unwrap_or("it failed"), message.as_deref().unwrap_or_default()))
}
