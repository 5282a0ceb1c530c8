//! Changing secrets and servers while the cluster runs. [`super::stage`] says what each stage changes.

use std::path::Path;

use neap_messages::Code;

pub use super::renewal::Renewal;
use super::{
    Instructions, folders, lock,
    login::Secret,
    membership,
    plan::Plan,
    progress, renewal,
    stage::{Rotation, Stage},
    steps,
};
use crate::error::Error;

/// Makes the new secrets, and writes the files of the first stage. New certificates last for `days`.
pub fn begin(dir: &Path, renewal: &Renewal, days: u16) -> Result<Instructions, Error> {
    let _lock = lock(dir);
    let mut plan = Plan::load(dir)?;
    if plan.rotation.is_some() {
        let advice = "`neap deploy rotate` says what is left to do";
        return Err(Code::Conflict.because(format!("another rotation is under way: {advice}")).into());
    }
    folders::check_for_rotation(dir, &plan)?;
    let before = plan.setup.clone();
    let notes = renewal::apply(&mut plan, renewal, days)?;
    plan.rotation = Some(Rotation { stage: Stage::Accept, before });
    let mut instructions = enter(dir, plan, Stage::Accept)?;
    instructions.steps.splice(..0, notes);
    Ok(instructions)
}

/// Goes on to the next stage, or ends the rotation. Unless `is_checked` is false, the cluster must show that the
/// present stage is installed.
pub async fn advance(dir: &Path, is_checked: bool) -> Result<Instructions, Error> {
    let _lock = lock(dir);
    let mut plan = Plan::load(dir)?;
    let stage = stage_of(&plan)?;
    // The command that began this stage may have been interrupted.
    folders::write_for_rotation(dir, &plan)?;
    if is_checked {
        progress::check(dir, &plan).await?;
    }
    let Some(next) = plan.stages().into_iter().find(|next| *next > stage) else {
        plan.rotation = None;
        folders::write_for_rotation(dir, &plan)?;
        return Ok(Instructions::of(vec!["The rotation is finished.".into()]));
    };
    if next == Stage::Retire {
        membership::expel(&plan, &plan.leaving_servers()).await?;
    }
    enter(dir, plan, next)
}

/// Says again what the present stage needs.
pub fn repeat(dir: &Path) -> Result<Instructions, Error> {
    let _lock = lock(dir);
    let plan = Plan::load(dir)?;
    stage_of(&plan)?;
    folders::write_for_rotation(dir, &plan)?;
    Ok(steps::of_stage(dir, &plan))
}

/// Gives up a rotation in its first stage, in which nothing depends on the new secrets.
pub async fn cancel(dir: &Path) -> Result<Instructions, Error> {
    let _lock = lock(dir);
    let mut plan = Plan::load(dir)?;
    if stage_of(&plan)? != Stage::Accept {
        return Err(Code::Conflict.because("the new secrets may be in use by now: finish the rotation").into());
    }
    let joining = plan.joining_servers();
    // If no server has been installed for the rotation, none has let a new one join.
    membership::try_to_expel(&plan, &joining).await?;
    if let Some(rotation) = plan.rotation.take() {
        plan.setup = rotation.before;
    }
    folders::write_for_rotation(dir, &plan)?;
    for host in &joining {
        folders::remove_server_files(dir, &plan, host)?;
    }
    Ok(steps::of_cancellation(dir, &plan, &joining))
}

fn stage_of(plan: &Plan) -> Result<Stage, Error> {
    match &plan.rotation {
        Some(rotation) => Ok(rotation.stage),
        None => Err(Code::NotFound.because("no rotation is under way: say what to rotate, such as `all`").into()),
    }
}

fn enter(dir: &Path, mut plan: Plan, stage: Stage) -> Result<Instructions, Error> {
    if let Some(rotation) = &mut plan.rotation {
        rotation.stage = stage;
    }
    // A server that takes this login has been installed from this stage's folder.
    if plan.has_own_servers() && stage != Stage::Switch {
        plan.system = Some(Secret::new(plan.next_generation()));
    }
    folders::write_for_rotation(dir, &plan)?;
    if stage == Stage::Retire {
        for host in &plan.leaving_servers() {
            folders::remove_server_files(dir, &plan, host)?;
        }
    }
    Ok(steps::of_stage(dir, &plan))
}
