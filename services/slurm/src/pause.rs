//! The pause between two looks at something that nobody announces.

use std::time::Duration;

use tokio::time::sleep;

const FIRST: Duration = Duration::from_millis(3);
const LONGEST: Duration = Duration::from_millis(500);

/// It starts short, and grows by half each time.
#[derive(Default)]
pub struct Pause {
    last: Option<Duration>,
}

impl Pause {
    pub fn is_first(&self) -> bool {
        self.last.is_none()
    }

    pub async fn take(&mut self) {
        let length = self.last.map_or(FIRST, |last| last.mul_f32(1.5).min(LONGEST));
        self.last = Some(length);
        sleep(length).await;
    }
}
