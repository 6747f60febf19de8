//! Tests on real clusters. They run one at a time, and those that can do so share one cluster.

mod calico;
mod kept;
mod library;
mod lifecycle;
mod shared;

use std::{process::ExitCode, sync::Arc};

use libtest_mimic::{Arguments, Completion, Trial};

use crate::shared::Skipped;

macro_rules! trials {
    ($runtime:ident: $($module:ident::$test:ident,)*) => {
        vec![$({
            let runtime = Arc::clone(&$runtime);
            Trial::ignorable_test(concat!(stringify!($module), "::", stringify!($test)), move || {
                match runtime.block_on($module::$test()).map_err(anyhow::Error::downcast::<Skipped>) {
                    Ok(()) => Ok(Completion::Completed),
                    Err(Ok(skipped)) => Ok(Completion::ignored_with(skipped)),
                    Err(Err(error)) => Err(format!("{error:#}").into()),
                }
            })
        },)*]
    };
}

fn main() -> anyhow::Result<ExitCode> {
    let runtime = Arc::new(tokio::runtime::Runtime::new()?);
    let trials = trials![runtime:
        kept::two_workers_pass_every_probe,
        kept::workers_register_quarantined_and_no_token_outlives_the_join,
        kept::the_run_directory_is_whole_and_holds_no_secret,
        kept::exec_and_kubectl_pass_input_and_status_through,
        kept::its_name_is_taken_and_it_is_listed,
        kept::one_worker_can_be_checked_with_its_neighbour_as_peer,
        kept::an_outside_name_is_looked_up_only_when_asked,
        library::cancelling_still_cleans_up,
        library::objects_that_someone_else_deleted_are_tolerated,
        library::a_pod_that_cannot_start_carries_its_evidence,
        library::results_come_by_one_shot_pods_when_exec_is_dead,
        lifecycle::one_worker_passes_and_nothing_is_left,
        lifecycle::a_broken_worker_stays_quarantined_until_it_is_mended,
        lifecycle::an_engine_whose_ports_are_out_of_reach_works,
        lifecycle::an_interrupt_cleans_up,
        lifecycle::a_killed_run_is_recovered_and_removed,
        calico::demanding_it_fails_where_auto_would_fall_back,
        calico::two_workers_pass_with_vxlan_and_policy,
        calico::the_api_fault_is_named,
    ];
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let conclusion = libtest_mimic::run(&arguments, trials);
    runtime.block_on(shared::remove())?;
    Ok(conclusion.exit_code())
}
