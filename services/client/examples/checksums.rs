//! Computes the checksum of each file that it is given, with one task for each file.
//!
//! ```sh
//! neap up
//! cargo run --example checksums -- README.md Cargo.toml
//! ```

use std::{env, error::Error};

use neap_client::{
    Client, Collector, LineTasks, OutputReader, ReadMode, Submission,
    messages::{JobSpec, Launch, State},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let files: Vec<String> = env::args().skip(1).collect();
    let lines = LineTasks::split(&files.join("\n"), "the list of files")?;
    let launch = Launch {
        cwd: Some(env::current_dir()?.display().to_string()),
        ..Launch::new(["sh", "-c", r#"cksum -- "$NEAP_LINE""#])
    };

    let client = Client::from_env().await?;
    let job = client.submit(Submission::new(JobSpec::new(launch)).each_line(lines)).await?.id;
    let output = OutputReader::new(&client, job, ReadMode::Follow, Collector::default()).read_to_end().await?;
    for task in output.tasks.values() {
        print!("{}", String::from_utf8_lossy(&task.stdout));
        eprint!("{}", String::from_utf8_lossy(&task.stderr));
    }
    if let Some(gap) = output.gaps.first() {
        return Err(gap.to_string().into());
    }
    match client.wait(job).await?.state {
        State::Succeeded => Ok(()),
        state => Err(format!("job {job} ended as {state}").into()),
    }
}
