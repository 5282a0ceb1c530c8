use neap_messages::{
    image::Image,
    upgrade::{Capability, JobOptions},
    view::Waiting,
};

use super::*;

fn with_image(mut options: JobOptions, digit: char) -> JobOptions {
    let digest = format!("sha256:{}", digit.to_string().repeat(64)).parse().unwrap();
    options.image = Some(Image::new("localhost/tools".into(), digest).into());
    options.requires.insert(Capability::IMAGES);
    options
}

/// Runs a task to its end, and returns its node.
fn run(sim: &mut Sim, job: JobSpec, digit: char) -> NodeName {
    let id = sim.submit_with(job, with_image(JobOptions::default(), digit)).unwrap();
    sim.run_until(|sim| state(sim, id) == State::Succeeded);
    view(sim, id, 0).node.unwrap()
}

#[test]
fn a_task_goes_to_a_node_that_has_its_owners_copy_of_the_image_if_that_has_room() {
    let mut sim = cluster(&[4, 8, 16]);
    let small = array(1, 1, secs(1));
    assert_eq!(run(&mut sim, array(1, 6, secs(1)), 'a'), node(2));
    assert_eq!(run(&mut sim, small.clone(), 'a'), node(2));
    assert_eq!(run(&mut sim, array(1, 12, secs(1)), 'a'), node(3));

    // The tightest fit is the first node.
    assert_eq!(run(&mut sim, small.clone(), 'b'), node(1));
    act_as(&mut sim, "ben");
    assert_eq!(run(&mut sim, small, 'a'), node(1));
}

#[test]
fn a_gang_waits_for_its_slowest_pull_and_says_so() {
    let mut sim = cluster(&[4, 8]);
    run(&mut sim, array(1, 1, secs(1)), 'a');
    let gang = sim.submit_with(array(2, 1, secs(1)), with_image(gangs::as_gang(true, false), 'a')).unwrap();
    sim.run_for(secs(1));
    assert_eq!(sim.starts().len(), 1);
    let why = sim.views().why_waiting(&sim.ledger().jobs()[&gang]).unwrap();
    assert!(matches!(why, Waiting::Pulling { node: pulling, .. } if pulling == node(2)));
    assert_eq!(view(&sim, gang, 1).state_in_words(), "pending, pulling its image: nothing so far");

    sim.run_until(|sim| state(sim, gang) == State::Succeeded);
}
