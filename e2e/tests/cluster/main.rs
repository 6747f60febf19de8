//! Tests on real clusters.
//!
//! They mostly wait, so they run in two lanes, each in order: those that take turns on the shared
//! routed cluster, and those that make clusters and count what is left on the engine.

mod any;
mod calico;
mod faults;
mod healthy;
mod kept;
mod library;
mod lifecycle;
mod mishaps;
mod nested;
mod own_work;
mod preflight;
mod restarts;
mod shared;
mod split;

use std::{
    process::ExitCode,
    sync::{Arc, mpsc},
};

use libtest_mimic::{Arguments, Completion, Trial};
use nodeproof_model::Cni;
use tokio::runtime::Runtime;

use crate::shared::Skipped;

struct Lane {
    runtime: Arc<Runtime>,
    trials: Vec<Trial>,
    /// Hangs up when the lane's last test has ended.
    last: mpsc::Receiver<()>,
    arguments: Arguments,
}

impl Lane {
    fn new(runtime: &Arc<Runtime>, arguments: &Arguments) -> Lane {
        Lane { runtime: runtime.clone(), trials: Vec::new(), last: mpsc::channel().1, arguments: arguments.clone() }
    }

    fn add<F: Future<Output = anyhow::Result<()>>>(&mut self, name: String, test: impl FnOnce() -> F + Send + 'static) {
        if self.arguments.is_filtered_out(&Trial::test(&name, || Ok(()))) {
            return;
        }
        let (runtime, (running, ended)) = (self.runtime.clone(), mpsc::channel());
        let previous = std::mem::replace(&mut self.last, ended);
        self.trials.push(Trial::ignorable_test(name, move || {
            let _turn = (previous.recv(), running);
            match runtime.block_on(test()) {
                Ok(()) => Ok(Completion::Completed),
                Err(error) if error.is::<Skipped>() => Ok(Completion::ignored_with(error)),
                Err(error) => Err(format!("{error:#}").into()),
            }
        }));
    }

    fn add_restarts(&mut self, cni: Cni) {
        for (name, flags, moved) in restarts::CASES {
            self.add(format!("restarts::on_{cni}::{name}"), move || restarts::is_survived(cni, flags, moved));
        }
    }

    fn add_faults(&mut self, cni: Cni) {
        for kind in faults::of(cni) {
            self.add(format!("faults::on_{cni}::{}", kind.code), move || faults::is_named(cni, kind));
        }
        self.add(format!("faults::on_{cni}::all_are_undone"), move || faults::all_are_undone(cni));
    }
}

macro_rules! add {
    ($lane:ident: $($module:ident::$test:ident,)*) => {
        $($lane.add(format!("{}::{}", stringify!($module), stringify!($test)), $module::$test);)*
    };
}

fn main() -> anyhow::Result<ExitCode> {
    let (runtime, arguments) = (Arc::new(Runtime::new()?), Arguments::from_args());
    let (mut sharing, mut making) = (Lane::new(&runtime, &arguments), Lane::new(&runtime, &arguments));
    add![sharing:
        kept::two_workers_pass_every_probe,
        kept::workers_register_quarantined_and_no_token_outlives_the_join,
        kept::the_run_directory_is_whole_and_holds_no_secret,
        kept::exec_and_kubectl_pass_input_and_status_through,
        kept::its_name_is_taken_and_it_is_listed,
        kept::one_worker_can_be_checked_with_its_neighbour_as_peer,
        kept::an_outside_name_is_looked_up_only_when_asked,
        own_work::an_image_in_the_engine_reaches_every_node,
        own_work::a_live_cluster_s_ranges_are_neither_changed_nor_shared,
        restarts::every_stored_client_dials_by_name,
        library::cancelling_still_cleans_up,
        library::objects_that_someone_else_deleted_are_tolerated,
        library::a_pod_that_cannot_start_carries_its_evidence,
        healthy::a_partly_qualified_name_resolves,
        healthy::a_slow_kube_proxy_is_waited_for,
        healthy::a_slow_exec_is_waited_for,
        healthy::a_namespace_with_no_service_account_yet_is_no_obstacle,
        healthy::a_claim_that_waits_for_its_pod_binds,
        healthy::a_stale_endpoint_slice_is_not_trusted,
        faults::an_unlisted_fault_is_described_and_can_be_rerun,
        mishaps::a_full_or_read_only_store_is_an_error_of_the_harness,
        mishaps::a_second_check_is_refused_and_a_killed_one_is_cleared,
    ];
    sharing.add_faults(Cni::Routed);
    sharing.add_restarts(Cni::Routed);
    add![sharing: mishaps::the_api_server_may_restart_during_the_probes,];
    add![making:
        lifecycle::one_worker_passes_and_nothing_is_left,
        lifecycle::a_broken_worker_stays_quarantined_until_it_is_mended,
        lifecycle::an_engine_whose_ports_are_out_of_reach_works,
        lifecycle::another_cni_is_installed_from_its_manifest,
        mishaps::a_signal_at_any_step_cleans_up_and_a_second_leaves_at_once,
        mishaps::a_kill_at_any_step_is_recovered_by_the_next_command,
        mishaps::a_cut_image_build_and_a_dead_private_engine_leave_nothing,
        nested::tls_and_contexts_work_and_an_engine_that_goes_away_is_an_error,
        lifecycle::a_killed_run_is_recovered_and_removed,
        split::full_exposure_proves_the_workers,
        split::join_only_exposure_is_an_unroutable_endpoint,
        faults::three_joins_fail_for_three_reasons,
        faults::a_scenario_expects_two_causes_and_gets_their_evidence,
        restarts::a_missing_kubeadm_conf_is_caught,
        restarts::an_endpoint_pinned_to_an_address_is_caught,
        preflight::an_older_worker_is_blocked_until_the_check_is_skipped,
        preflight::a_join_waits_for_an_upgrade_and_then_passes,
        own_work::two_clusters_from_one_template_pass_at_once,
        any::a_lone_control_plane_on_ipv6_is_checked_from_outside_by_a_job_and_as_a_library,
        any::a_pull_secret_opens_a_private_registry,
        any::eight_workers_in_dual_stack_with_another_domain,
        calico::demanding_it_fails_where_auto_would_fall_back,
        calico::two_workers_pass_with_vxlan_and_policy,
    ];
    making.add_faults(Cni::Calico);
    making.add_restarts(Cni::Calico);

    // Each test gets a thread on which to wait for its turn. `--test-threads 1` runs one lane after the other.
    let trials: Vec<Trial> = sharing.trials.into_iter().chain(making.trials).collect();
    let test_threads = arguments.test_threads.or(Some(trials.len().max(1)));
    let conclusion = libtest_mimic::run(&Arguments { test_threads, ..arguments }, trials);
    runtime.block_on(shared::remove())?;
    Ok(conclusion.exit_code())
}
