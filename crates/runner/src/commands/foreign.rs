//! `check` on a cluster that someone else made, through its API alone.

pub(super) mod delivery;
mod secret_name;
mod selection;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt, api::ListParams};
use nodeproof_host::within;
use nodeproof_model::{Cni, Command, Finding, Outcome, Plan, Probe, Run, Verdict, Version, text::count};
use nodeproof_probe::{Options, Permission, is_control_plane};
use nodeproof_provision::{docker::images::parse_version, network::calico};
use nodeproof_verify::{Access, Release, Verifier};
use selection::{Selection, Wishes};

use crate::{
    Asked, Context, Error, Target,
    machine::{
        leftovers,
        namespaces::{self, NamespaceNote},
        target,
    },
    run::{deadlines::set_deadlines, recorder::Recorder},
};

pub use secret_name::SecretName;

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Foreign {
    pub target: Target,
    /// With none, and no selector, every node that takes ordinary pods.
    pub nodes: Vec<String>,
    pub selector: Option<String>,
    pub only: Vec<Probe>,
    pub asked: Asked,
    /// Keys of taints, or `*`.
    pub tolerate: Vec<String>,
    pub release_taint: Option<String>,
    /// Whether failing nodes may be inspected by a privileged pod.
    pub inspect: bool,
    pub agent_image: Option<String>,
    pub pull_secret: Option<SecretName>,
    pub concurrency: Option<usize>,
    /// After which the run is sure to be over.
    pub timeout: Option<Duration>,
}

/// What has been found out before anything is created.
struct Survey {
    client: Client,
    version: String,
    nodes: Vec<Node>,
    selection: Selection,
    options: Options,
    plan: Plan,
}

/// Gives `None` if it was interrupted before there was a run.
pub async fn check_foreign(context: &Context, request: Foreign) -> Result<Option<Run>, Error> {
    let Some(survey) = context.cancel.run_until_cancelled(Box::pin(request.survey(context))).await else {
        return context.given_up.get().map_or(Ok(None), |why| Err(anyhow!("{why}").into()));
    };
    let survey = survey?;
    let recorder = Recorder::start(context, Command::Check, &survey.plan, &survey.selection.subjects, &request.only)?;
    recorder.learn(|environment| {
        (environment.kubernetes, environment.server) = (Some(survey.version.clone()), Some(request.target.server()));
    });
    recorder.learn_origin().await;
    let outcome = Box::pin(request.prove(context, &recorder, survey)).await;
    Ok(Some(recorder.finish(outcome, true, context.reports)))
}

impl Foreign {
    async fn survey(&self, context: &Context) -> Result<Survey, Error> {
        let (server, mut plan) =
            (self.target.server(), Plan::of_foreign(self.target.name(), "", Version { minor: 0, patch: None }));
        self.asked.amend(&mut plan, &self.only)?;
        let client = self.target.client().await.with_context(|| format!("preparing to reach {server}"))?;
        let mut options = Options::new(self.agent_image.clone().unwrap_or_else(|| context.agent.image()), [""; 0]);
        (options.only, options.resolve) = (self.only.clone(), self.asked.resolve.clone());
        (options.probing, options.requires_checks) = (plan.probing.clone(), self.release_taint.is_some());
        let version = within(PATIENCE, "waiting for an answer", async { Ok(client.apiserver_version().await?) }).await;
        let version =
            version.map_err(|error| anyhow!("{server} cannot be reached: {}", error.root_cause()))?.git_version;
        options.skip = self.unpermitted(&client, &options.settle_namespace(), &options).await?;
        if let Some(name) = &self.pull_secret {
            options.pull_secret = Some(name.read(&client).await?);
        }

        let (api, all) = (Api::<Node>::all(client.clone()), ListParams::default());
        let mut nodes = within(4 * PATIENCE, "listing nodes", async { Ok(api.list(&all).await?.items) }).await?;
        nodes.sort_by_key(ResourceExt::name_any);
        let matching = match &self.selector {
            Some(selector) => Some(matching(&api, selector).await?),
            None => None,
        };
        let kind = delivery::kind_cluster(&nodes);
        if kind.is_none() && self.agent_image.is_none() {
            return Err(delivery::image_is_needed());
        }
        options.tolerate = self.tolerate.iter().chain(&self.release_taint).filter(|key| *key != "*").cloned().collect();
        if self.tolerate.iter().any(|key| key == "*") {
            options.tolerate.extend(nodes.iter().flat_map(selection::taint_keys).map(str::to_owned));
        }
        options.tolerate.sort();
        options.tolerate.dedup();

        let ours: Vec<&str> = context.agent.programs.iter().map(|(architecture, _)| *architecture).collect();
        let cluster = kind.unwrap_or(self.target.name());
        let wishes = Wishes {
            cluster,
            named: &self.nodes,
            matching: matching.as_deref(),
            tolerate: &options.tolerate,
            release: self.release_taint.as_deref(),
            architectures: self.agent_image.is_none().then_some(&ours),
        };
        let selection = wishes.select(&nodes)?;
        (plan.cluster, plan.kubernetes) = (cluster.to_owned(), parse_version(&version)?);
        selection::describe(&mut plan, &nodes, &selection);

        set_deadlines(&mut options, &plan, Duration::ZERO);
        (options.nodes, options.peers) = (selection.subjects.clone(), selection.peers.clone());
        options.concurrency = self.concurrency.unwrap_or(options.concurrency);
        options.lifetime += Duration::from_millis(plan.probing.soak_ms.unwrap_or(0))
            * options.nodes.len().div_ceil(options.concurrency) as u32;
        // The margin is for cleanup, and for clocks that differ.
        options.lifetime = self.timeout.map_or(options.lifetime, |limit| limit + Duration::from_mins(10));
        Ok(Survey { client, version, nodes, selection, options, plan })
    }

    /// The probes that the user may not run, each with the reason. A gate needs all but the optional permissions.
    async fn unpermitted(
        &self,
        client: &Client,
        namespace: &str,
        options: &Options,
    ) -> Result<BTreeMap<Probe, String>> {
        let is_needed = |it: &Permission| it.probes.is_empty() || it.probes.iter().any(|probe| options.wants(*probe));
        let to_release = self.release_taint.iter().flat_map(|_| [("get", "nodes"), ("patch", "nodes")]);
        let for_flags = to_release.chain(self.pull_secret.iter().map(|_| ("create", "secrets")));
        let for_flags = for_flags.map(|(verb, resource)| Permission::other(verb, "", resource));
        let wanted = Permission::all().chain(Permission::optional()).filter(is_needed).chain(for_flags);
        let ask = async { Ok(Permission::lacking(client, namespace, wanted).await?) };
        let lacking = within(PATIENCE, "waiting for an answer", ask).await.context("asking what you may do")?;
        let list = |which: &dyn Fn(&&Permission) -> bool| {
            lacking.iter().filter(which).map(ToString::to_string).reduce(|all, one| format!("{all}, {one}"))
        };
        let is_vital = |it: &Permission| {
            it.probes.is_empty()
                || self.release_taint.is_some() && Permission::optional().all(|optional| optional != *it)
                || it.probes.iter().any(|probe| self.only.contains(probe))
        };
        let is_told = |it: &&Permission| is_vital(it) || Permission::optional().all(|optional| optional != **it);
        if let Some(all) = list(&is_told).filter(|_| lacking.iter().any(is_vital)) {
            anyhow::bail!("{} may not {all}; deploy/rbac.yaml has what a check needs", self.target.name());
        }
        let reason =
            |probe: Probe| Some((probe, format!("no permission to {}", list(&|it| it.probes.contains(&probe))?)));
        Ok(options.probing.probes().into_iter().filter_map(reason).collect())
    }

    async fn prove(&self, context: &Context, recorder: &Recorder, survey: Survey) -> Result<Verdict> {
        let Survey { client, nodes, selection, mut options, plan, .. } = survey;
        let shares_this_host = self.agent_image.is_none();
        context.interruptible(self.clear_leftovers(context, recorder, &client)).await?;
        if self.agent_image.is_none() {
            let takes_part = |node: &&Node| {
                let name = node.name_any();
                is_control_plane(node) || options.nodes.contains(&name) || options.peers.contains(&name)
            };
            let nodes: Vec<&Node> = nodes.iter().filter(takes_part).collect();
            recorder.step("load the agent", None, delivery::deliver(context, &nodes)).await?;
        }
        drop(nodes);
        let namespace = options.settle_namespace();
        let skipped = |(node, reason)| Finding::new(Probe::Scheduler, node, Outcome::Skipped { reason });
        let verifier = Verifier {
            options,
            workers: selection.subjects,
            known: selection.left_out.into_iter().map(skipped).collect(),
            reported: Vec::new(),
            flags: self.flags_again() + &self.asked.again(&plan),
            release: self.release_taint.clone().map_or(Release::Nothing, Release::Taint),
            access: if self.inspect { Access::Pods } else { Access::None },
            listener: recorder.listener(),
            host: if shares_this_host { recorder.host() } else { Default::default() },
            cancel: context.cancel.clone(),
        };
        let prepared = verifier.prepare(&client, false).await?;
        recorder.learn(|environment| {
            let agent = prepared.round.cni();
            environment.cni = Some(if agent == Some(calico::AGENT) { Cni::Calico } else { Cni::Other });
            environment.cni_agent = agent.filter(|agent| *agent != calico::AGENT).map(str::to_owned);
        });
        // Without a note, as in a pod with nowhere to write, the namespace's own lifetime has to do.
        let note = NamespaceNote::begin(&context.home, &self.target, &namespace).ok();
        let verified = prepared.finish(std::future::ready).await;
        note.filter(|_| verified.is_cleaned_up).into_iter().for_each(NamespaceNote::end);
        verified.verdict
    }

    async fn clear_leftovers(&self, context: &Context, recorder: &Recorder, client: &Client) -> Result<()> {
        let noted = namespaces::clear(&context.home, Some((&self.target, client))).await.unwrap_or_default();
        // Not everyone may list namespaces, and need not.
        let expired = within(PATIENCE, "listing", async { Ok(nodeproof_probe::remove_expired(client).await?) }).await;
        let expired = expired.ok().filter(|names| !names.is_empty());
        let expired =
            expired.map(|names| (format!("{} ({})", count(names.len(), "namespace"), names.join(", ")), Ok(())));
        leftovers::record(recorder, noted.into_iter().chain(expired));
        Ok(())
    }

    /// The flags that have a later check do as this one did, but for releasing anything.
    fn flags_again(&self) -> String {
        let image = self.agent_image.iter().map(|image| ("--agent-image", image));
        let taints = self.tolerate.iter().chain(&self.release_taint).map(|key| ("--tolerate", key));
        let secret = self.pull_secret.as_ref().map(ToString::to_string);
        let secret = secret.iter().map(|name| ("--pull-secret", name));
        let flags = image.chain(secret).chain(taints).map(|(flag, value)| format!(" {flag} {}", target::quoted(value)));
        self.target.flags.clone() + &flags.collect::<String>() + if self.inspect { " --inspect" } else { "" }
    }
}

/// The API server is the judge of a selector.
async fn matching(api: &Api<Node>, selector: &str) -> Result<Vec<String>, Error> {
    let params = ListParams::default().labels(selector);
    match within(PATIENCE, "listing nodes", async { Ok(api.list_metadata(&params).await) }).await? {
        Ok(nodes) => Ok(nodes.iter().map(ResourceExt::name_any).collect()),
        Err(kube::Error::Api(status)) if status.code == 400 => {
            Err(Error::Usage(format!("--selector: {}", status.message)))
        }
        Err(error) => Err(anyhow::Error::new(error).context("listing nodes").into()),
    }
}
