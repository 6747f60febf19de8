//! What a whole run says of its causes' culprits.

use crate::{Cause, Confidence, Run, Step};

impl Run {
    /// The file in `evidence` and the line of it that show a cause's culprit.
    pub fn line_of(&self, cause: &Cause) -> Option<(&str, usize)> {
        let (culprit, wanted) = cause.culprit.as_ref().and_then(|it| Some((it, it.evidence.as_ref()?)))?;
        let of_result = self.result(&culprit.node, cause.layer).into_iter().flat_map(|result| &result.evidence);
        let file = of_result.chain(self.evidence.iter().rev()).find(|file| file.title == wanted.title)?;
        Some((&file.file, wanted.line))
    }

    /// What `--inspect` would add, if the run was without it and it could.
    pub fn advice_to_inspect(&self) -> Option<&'static str> {
        let could_gain = |cause: &Cause| {
            cause.culprit.as_ref().is_none_or(|it| it.confidence == Confidence::Reported && it.kind == "component")
        };
        let was_inspected = self.steps.iter().any(|step| step.name == Step::INSPECT);
        (self.plan.foreign && !was_inspected && self.causes.iter().any(|it| !it.nodes.is_empty() && could_gain(it))).then_some(
            "With --inspect, a short-lived privileged pod on each failing node and on one healthy peer would trace the \
             failing packets and compare the nodes, to name the rule, route, file or setting at fault.",
        )
    }

    /// A cause's culprit for a report, each part under its label.
    pub fn culprit_lines(&self, cause: &Cause) -> Vec<(&'static str, String)> {
        let Some(culprit) = &cause.culprit else { return Vec::new() };
        let on = if cause.nodes == [culprit.node.as_str()] { String::new() } else { format!("on {}, ", culprit.node) };
        let line = self.line_of(cause).map(|(file, line)| ("seen in", format!("evidence/{file}:{line}")));
        [("culprit", format!("{on}{culprit}"))]
            .into_iter()
            .chain(culprit.undo.clone().map(|it| ("undo", it)))
            .chain(line)
            .collect()
    }
}
