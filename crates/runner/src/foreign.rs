//! `check` on a cluster that someone else made, through its API alone.

mod delivery;
mod secret_name;
mod selection;
mod target;
pub(crate) mod visits;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt, api::ListParams};
use nodeproof_analysis::{Round, judge};
use nodeproof_host::within;
use nodeproof_model::{
    Cni, Command, Deadline, EventKind, Finding, Judgement, Outcome, Plan, Probe, Run, Step, Verdict, text::count,
};
use nodeproof_probe::{Options, Permission};
use nodeproof_provision::{calico, images::parse_version, taints};
pub use secret_name::SecretName;
use selection::{Selection, Wishes};
pub use target::Target;
use visits::Visit;

use crate::{Context, Error, leftovers, recorder::Recorder, round};

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Foreign {
    pub target: Target,
    /// With none, and no selector, every node that takes ordinary pods.
    pub nodes: Vec<String>,
    pub selector: Option<String>,
    pub only: Vec<Probe>,
    pub resolve: Vec<String>,
    pub deadlines: Vec<(Deadline, Duration)>,
    /// Keys of taints, or `*`.
    pub tolerate: Vec<String>,
    pub release_taint: Option<String>,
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
        let server = self.target.server();
        let client = self.target.client().await.with_context(|| format!("preparing to reach {server}"))?;
        let mut options = Options::new(self.agent_image.clone().unwrap_or_else(|| context.agent.image()), [""; 0]);
        (options.only, options.resolve) = (self.only.clone(), self.resolve.clone());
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
            let advice = "write it with `agent-image`, push it to a registry, and name it with --agent-image";
            return Err(Error::Usage(format!("the nodes need the agent's image: {advice}")));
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
        let mut plan = Plan::of_foreign(self.target.name(), cluster, parse_version(&version)?);
        selection::describe(&mut plan, &nodes, &selection);
        self.deadlines.iter().for_each(|(name, limit)| plan.set_deadline(*name, *limit));

        round::set_deadlines(&mut options, &plan, Duration::ZERO);
        (options.nodes, options.peers) = (selection.subjects.clone(), selection.peers.clone());
        options.concurrency = self.concurrency.unwrap_or(options.concurrency);
        // The margin is for cleanup, and for clocks that differ.
        options.lifetime = self.timeout.map_or(options.lifetime, |limit| limit + Duration::from_mins(10));
        Ok(Survey { client, version, nodes, selection, options, plan })
    }

    /// The probes that the user may not run, each with the reason. A gate needs them all.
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
        let wanted = Permission::all().filter(is_needed).chain(for_flags);
        let ask = async { Ok(Permission::lacking(client, namespace, wanted).await?) };
        let lacking = within(PATIENCE, "waiting for an answer", ask).await.context("asking what you may do")?;
        let list = |which: &dyn Fn(&&Permission) -> bool| {
            lacking.iter().filter(which).map(ToString::to_string).reduce(|all, one| format!("{all}, {one}"))
        };
        let is_vital = |it: &Permission| {
            it.probes.is_empty()
                || self.release_taint.is_some()
                || it.probes.iter().any(|probe| self.only.contains(probe))
        };
        if let Some(all) = list(&|_| true).filter(|_| lacking.iter().any(is_vital)) {
            anyhow::bail!("{} may not {all}; deploy/rbac.yaml has what a check needs", self.target.name());
        }
        let reason =
            |probe: Probe| Some((probe, format!("no permission to {}", list(&|it| it.probes.contains(&probe))?)));
        Ok(Probe::ALL.iter().copied().filter_map(reason).collect())
    }

    async fn prove(&self, context: &Context, recorder: &Recorder, survey: Survey) -> Result<Verdict> {
        let Survey { client, nodes, selection, mut options, plan, .. } = survey;
        context.interruptible(self.clear_leftovers(context, recorder, &client)).await?;
        if self.agent_image.is_none() {
            let takes_part = |node: &&Node| {
                let name = node.name_any();
                selection::is_control_plane(node) || options.nodes.contains(&name) || options.peers.contains(&name)
            };
            let nodes: Vec<&Node> = nodes.iter().filter(takes_part).collect();
            recorder.step("load the agent", None, delivery::deliver(context, &nodes)).await?;
        }
        drop(nodes);
        // Without a note, as in a pod with nowhere to write, the namespace's own lifetime has to do.
        let visit = Visit::begin(&context.home, &self.target, &options.settle_namespace()).ok();
        let concurrency = options.concurrency;

        let skipped = |(node, reason): &(String, String)| {
            Finding::new(Probe::Scheduler, node, Outcome::Skipped { reason: reason.clone() })
        };
        let (steps, prober) =
            round::begin(recorder, &client, options, selection.left_out.iter().map(skipped).collect());
        let prepared = steps.prepared(context.interruptible(async { Ok(prober.prepare().await) }).await);
        let prepared = match prepared {
            Ok(prepared) => prepared,
            Err(error) => {
                visit.into_iter().for_each(Visit::end);
                return Err(error);
            }
        };
        recorder.learn(|environment| {
            environment.cni = Some(if prepared.cni() == Some(calico::AGENT) { Cni::Calico } else { Cni::Other });
            environment.cni_agent = prepared.cni().filter(|agent| *agent != calico::AGENT).map(str::to_owned);
        });
        steps.begin_probing();
        let (report, cleanup) = prepared.probe_and_leave(&context.cancel, std::future::ready).await;
        let report = steps.end(report);
        // A namespace left behind is on record, and takes nothing away from what was observed.
        let removed = recorder.step(round::CLEAN_UP, None, async { cleanup.await.map_err(anyhow::Error::msg) }).await;
        visit.filter(|_| removed.is_ok()).into_iter().for_each(Visit::end);
        let report = report?;

        let probes: Vec<Probe> = Probe::ALL.iter().copied().filter(|probe| probe.is_chosen_by(&self.only)).collect();
        let (cluster, workers) = (&plan.cluster, &selection.subjects);
        let mut judgement =
            judge(Round { cluster, workers, probes: &probes, nodes: &report.nodes, findings: &report.findings });
        for cause in &mut judgement.causes {
            cause.rerun = cause.rerun.replacen(&format!(" --cluster {cluster}"), &self.flags_again(), 1);
        }
        recorder.emit(EventKind::Judged { nodes: report.nodes, judgement: judgement.clone() });
        if let Some(key) = &self.release_taint {
            context
                .interruptible(recorder.step(
                    Step::RELEASE,
                    None,
                    release(recorder, &client, &judgement, key, concurrency),
                ))
                .await?;
        }
        round::verdict(judgement)
    }

    async fn clear_leftovers(&self, context: &Context, recorder: &Recorder, client: &Client) -> Result<()> {
        let noted = visits::clear(&context.home, Some((&self.target, client))).await.unwrap_or_default();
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
        self.target.flags.clone() + &flags.collect::<String>()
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

async fn release(recorder: &Recorder, client: &Client, judgement: &Judgement, key: &str, at_once: usize) -> Result<()> {
    let proved = judgement.workers.iter().filter(|worker| worker.verdict == Verdict::Pass);
    let release = async |node: String| {
        let earlier = !taints::release(client, &node, key).await?;
        recorder.emit(EventKind::Released { node, earlier });
        Ok(())
    };
    stream::iter(proved).map(|worker| Ok(worker.name.clone())).try_for_each_concurrent(at_once, release).await
}
