//! Tests on real clusters.
//!
//! One check fills two cores, so they run one at a time and in order, with one cluster running. The usual ones take
//! three clusters. Those that are marked `ALL` are permutations of them, and are ignored without `cargo xtask test --all`.

mod any;
mod calico;
mod culprits;
mod faults;
mod gate;
mod healthy;
mod kept;
mod library;
mod lifecycle;
mod managed;
mod measured;
mod mishaps;
mod nested;
mod own_checks;
mod own_work;
mod preflight;
mod qualify;
mod restarts;
mod shared;
mod split;

use std::{process::ExitCode, sync::Arc};

use anyhow::Result;
use libtest_mimic::{Arguments, Completion, Trial};
use nodeproof_model::Cni;
use tokio::runtime::Runtime;

use crate::{
    culprits::safety,
    managed::{admission, new_nodes, others, storage},
    shared::{Shared, Skipped},
};

/// Whether a test is left to `--all`.
const USUAL: bool = false;
const ALL: bool = true;

/// Faults of different layers, beside those of `faults::unrelated_faults_are_each_named`. The diagnosis of the rest is
/// tested on recordings.
const USUAL_FAULTS: [&str; 5] =
    ["packets-lost", "dns-down", "service-proxy-stale", "api-blocked-for-pods", "storage-broken"];

struct Suite {
    runtime: Arc<Runtime>,
    trials: Vec<Trial>,
    /// The shared clusters that the tests which are added now need out of their way.
    past: Vec<Shared>,
    /// Whether they take its engine and its image from the routed cluster, which has to be made before it is stopped.
    needs_routed: bool,
}

impl Suite {
    fn add<F: Future<Output = Result<()>>>(
        &mut self,
        name: String,
        tier: bool,
        test: impl FnOnce() -> F + Send + 'static,
    ) {
        let (runtime, past, needs_routed) = (self.runtime.clone(), self.past.clone(), self.needs_routed);
        let trial = Trial::ignorable_test(name, move || {
            let run = async {
                if needs_routed {
                    shared::healthy().await?;
                }
                shared::stop(&past).await?;
                test().await
            };
            match runtime.block_on(run) {
                Ok(()) => Ok(Completion::Completed),
                Err(error) if error.is::<Skipped>() => Ok(Completion::ignored_with(error)),
                Err(error) => {
                    // The summary may be hours away.
                    eprintln!("{error:#}");
                    Err(format!("{error:#}").into())
                }
            }
        });
        self.trials.push(trial.with_ignored_flag(tier == ALL));
    }

    fn add_faults_and_restarts(&mut self, cni: Cni, usual: &[&str]) {
        let tier = |name| if usual.contains(&name) { USUAL } else { ALL };
        for kind in faults::of(cni) {
            self.add(format!("faults::on_{cni}::{}", kind.code), tier(kind.code.0), move || {
                faults::is_named(cni, kind)
            });
        }
        for kind in faults::of(cni).into_iter().filter(|kind| !kind.is_cluster_wide) {
            let name = format!("culprits::on_{cni}::listed::{}", kind.code);
            self.add(name, ALL, move || culprits::listed::has_its_culprit(cni, kind));
        }
        for fault in culprits::unlisted::of(cni) {
            let name = format!("culprits::on_{cni}::unlisted::{}", fault.name);
            self.add(name, ALL, move || culprits::unlisted::has_its_culprit(cni, fault));
        }
        for (name, seeds) in [("a_generated_rule", 0..1), ("more_generated_rules", 1..20)] {
            self.add(format!("culprits::on_{cni}::{name}"), tier(name), move || {
                culprits::generated::are_traced(cni, seeds)
            });
        }
        self.add(format!("faults::on_{cni}::all_are_undone"), USUAL, move || faults::all_are_undone(cni));
        self.add(format!("measured::on_{cni}::loss_is_caught"), ALL, move || measured::loss_is_caught(cni));
        self.add(format!("measured::on_{cni}::no_false_alarm"), ALL, move || measured::no_false_alarm(cni));
        for (name, flags, moved) in restarts::CASES {
            self.add(format!("restarts::on_{cni}::{name}"), tier(name), move || {
                restarts::is_survived(cni, flags, moved)
            });
        }
    }
}

macro_rules! add {
    ($suite:ident: $($tier:ident $module:ident::$test:ident,)*) => {
        $($suite.add(format!("{}::{}", stringify!($module), stringify!($test)), $tier, $module::$test);)*
    };
}

fn main() -> Result<ExitCode> {
    let mut suite =
        Suite { runtime: Arc::new(Runtime::new()?), trials: Vec::new(), past: Vec::new(), needs_routed: false };
    add![suite:
        USUAL kept::two_workers_pass_every_probe,
        USUAL kept::workers_register_quarantined_and_no_token_outlives_the_join,
        USUAL kept::the_run_directory_is_whole_and_holds_no_secret,
        USUAL kept::exec_and_kubectl_pass_input_and_status_through,
        USUAL kept::its_name_is_taken_and_it_is_listed,
        USUAL kept::one_worker_can_be_checked_with_its_neighbour_as_peer,
        USUAL kept::only_a_whole_pass_ends_a_quarantine,
        ALL kept::an_outside_name_is_looked_up_only_when_asked,
        USUAL own_work::an_image_in_the_engine_reaches_every_node,
        USUAL own_work::a_live_cluster_s_ranges_are_neither_changed_nor_shared,
        USUAL qualify::a_failing_test_brings_its_cases_files_and_pods,
        USUAL restarts::every_stored_client_dials_by_name,
        USUAL library::cancelling_still_cleans_up,
        ALL library::objects_that_someone_else_deleted_are_tolerated,
        ALL library::a_pod_that_cannot_start_carries_its_evidence,
        USUAL healthy::a_partly_qualified_name_resolves,
        ALL healthy::a_slow_kube_proxy_is_waited_for,
        ALL healthy::a_slow_exec_is_waited_for,
        ALL healthy::a_namespace_with_no_service_account_yet_is_no_obstacle,
        USUAL healthy::a_claim_of_a_class_that_waits_for_a_node_binds,
        ALL healthy::a_stale_endpoint_slice_is_not_trusted,
        USUAL measured::figures_are_in_every_report,
        ALL measured::a_slow_link_passes_within_its_limit,
        ALL measured::a_soak_passes,
        ALL measured::a_starved_host_is_no_worker_s_failure,
        USUAL own_checks::each_kind_passes_and_fails_within_bounds,
        USUAL own_checks::a_waived_failure_is_shown_and_does_not_count,
        USUAL admission::a_tenant_proves_a_node_within_a_quota_a_limit_range_and_a_range_of_ids,
        USUAL storage::a_user_s_claims_bind,
        USUAL faults::unrelated_faults_are_each_named,
        ALL faults::a_missing_route_between_two_workers_blames_both_until_they_are_inspected,
        USUAL safety::inspect_prints_differences_and_no_secret,
        ALL safety::the_guide_leads_to_the_culprit,
        ALL safety::only_its_own_account_may_inspect_and_only_when_asked,
        ALL safety::a_kill_during_a_trace_leaves_no_table,
        ALL safety::a_node_needs_no_nft_and_no_shell,
        ALL safety::two_faults_on_one_node_give_two_culprits,
        ALL safety::a_frozen_runtime_fails_its_own_node,
        ALL faults::harmless_changes_pass,
        ALL faults::an_unlisted_fault_is_described_and_can_be_rerun,
        ALL mishaps::a_full_or_read_only_store_is_an_error_of_the_harness,
        USUAL mishaps::a_second_check_is_refused_and_a_killed_one_is_cleared,
        USUAL mishaps::an_interrupted_check_cleans_up,
        USUAL mishaps::a_cluster_whose_state_is_damaged_is_removed_by_its_label,
    ];
    suite.add_faults_and_restarts(Cni::Routed, &[&USUAL_FAULTS[..], &["all_nodes", "a_generated_rule"]].concat());
    add![suite:
        ALL mishaps::the_api_server_may_restart_during_the_probes,
        // These two leave the cluster broken.
        USUAL faults::a_stopped_worker_is_not_ready,
        USUAL restarts::a_control_plane_that_does_not_come_back_is_blamed,
    ];
    suite.past.push(Shared::Routed);
    add![suite:
        ALL admission::a_refusal_has_its_way_out_and_a_template_meets_it,
        ALL admission::a_refused_exec_is_no_node_s_failure,
        ALL admission::a_sidecar_is_borne_with_or_named,
        ALL admission::a_default_deny_is_no_obstacle_and_an_allow_all_is_a_skip,
        ALL others::a_broken_peer_fails_no_healthy_node,
        ALL others::broken_and_full_peers_are_replaced,
        ALL others::a_dead_dns_replica_fails_no_healthy_node,
        ALL others::a_firewall_for_tcp_alone_is_the_cluster_s_and_can_be_waived,
        ALL others::a_node_port_that_the_caller_rewrites_is_not_counted,
        ALL others::no_taint_is_released_without_another_node,
        ALL storage::a_class_and_a_size_are_taken_and_a_dead_provisioner_blames_no_node,
        ALL new_nodes::startup_taints_are_awaited,
        ALL new_nodes::a_serving_certificate_is_awaited,
        ALL new_nodes::a_node_that_has_not_registered_is_awaited,
    ];
    suite.past.push(Shared::Managed);
    add![suite:
        ALL gate::the_first_nodes_are_released_and_their_runs_get_to_the_server,
        ALL gate::its_account_can_change_nothing_else,
        ALL gate::a_broken_node_is_held_with_its_culprit_until_it_is_mended,
        ALL gate::no_node_is_false_while_dns_or_a_checked_service_is_down,
        ALL gate::a_leader_that_is_killed_leaves_nothing,
        ALL gate::the_api_server_may_restart,
        ALL gate::a_worker_that_joins_is_released,
        ALL gate::a_node_that_is_replaced_is_proved_anew,
    ];
    suite.past.push(Shared::Gated);
    suite.needs_routed = true;
    add![suite:
    USUAL mishaps::an_interrupted_e2e_cleans_up,
    ALL split::full_exposure_proves_the_workers,
    USUAL any::three_workers_in_dual_stack_with_another_domain,
    USUAL calico::demanding_it_fails_where_auto_would_fall_back,
    ALL lifecycle::one_worker_passes_and_nothing_is_left,
    ALL lifecycle::a_broken_worker_stays_quarantined_until_it_is_repaired,
    ALL lifecycle::an_engine_whose_ports_are_out_of_reach_works,
    ALL lifecycle::another_cni_is_installed_from_its_manifest,
    ALL mishaps::a_signal_at_any_step_cleans_up_and_a_second_leaves_at_once,
    ALL mishaps::a_kill_at_any_step_is_recovered_by_the_next_command,
    ALL mishaps::a_cut_image_build_and_a_dead_private_engine_leave_nothing,
    ALL nested::tls_and_contexts_work_and_an_engine_that_goes_away_is_an_error,
    ALL lifecycle::a_killed_run_is_recovered_and_removed,
    ALL split::join_only_exposure_is_an_unroutable_endpoint,
    ALL faults::three_joins_fail_for_three_reasons,
    ALL faults::a_scenario_expects_two_causes_and_gets_their_evidence,
    ALL restarts::a_missing_kubeadm_conf_is_caught,
    ALL restarts::an_endpoint_pinned_to_an_address_is_caught,
    ALL preflight::an_older_worker_is_blocked_until_the_check_is_skipped,
    ALL preflight::a_join_waits_for_an_upgrade_and_then_passes,
    ALL own_work::two_clusters_from_one_template_pass_at_once,
    ALL qualify::a_hardening_script_is_caught_beside_an_unchanged_pool,
    ALL qualify::a_chart_s_tests_run_from_the_action,
    ALL qualify::iptables_is_set_against_nftables,
    ALL qualify::what_a_pool_has_holds_through_a_join_and_a_restart,
    ALL any::a_lone_control_plane_on_ipv6_is_checked_from_outside_by_a_job_and_as_a_library,
    ALL any::a_pull_secret_opens_a_private_registry,
    ALL any::eight_workers_in_dual_stack_with_another_domain,
    ];
    for (family, addresses) in [("dual", 2), ("ipv6", 1)] {
        let name = format!("qualify::a_kind_file_is_proved::{family}");
        suite.add(name, ALL, move || qualify::a_kind_file_is_proved(family, addresses));
    }
    suite.needs_routed = false;
    add![suite: USUAL calico::two_workers_pass_with_vxlan_and_policy,];
    suite.add_faults_and_restarts(Cni::Calico, &["policy-not-enforced"]);

    let conclusion = libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, suite.trials);
    suite.runtime.block_on(shared::remove())?;
    Ok(conclusion.exit_code())
}
