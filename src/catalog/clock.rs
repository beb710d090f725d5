//! The time by which a catalog's processes date commits and leases: PostgreSQL's, or else this machine's.

use std::time::{Duration, SystemTime};

use super::{Catalog, CatalogConnection};
use crate::error::{Result, error};
use crate::format::snapshot::Instant;

/// How long the server's time is counted on from one reading.
const READING_LIFE: Duration = Duration::from_secs(60);
/// This machine's two clocks part by more than this when one is set, or the machine has slept.
const JUMP: Duration = Duration::from_secs(1);

/// The server's time at one moment, with this machine's.
#[derive(Clone, Copy)]
pub(super) struct ClockReading {
    server: Instant,
    system: Instant,
    steady: std::time::Instant,
}

impl ClockReading {
    fn is_current(self) -> bool {
        let (age, system) = (self.steady.elapsed(), Instant::from(SystemTime::now()));
        age < READING_LIFE && age.abs_diff(system.since(self.system)) < JUMP
    }
}

impl Catalog {
    pub fn now(&self) -> Instant {
        self.clock.lock().map_or_else(|| SystemTime::now().into(), |read| read.server.plus(read.steady.elapsed()))
    }
}

impl CatalogConnection {
    /// Asks the server for its time, if it has one and the last answer is old.
    pub async fn read_clock(&mut self) -> Result<()> {
        let is_current = self.catalog.clock.lock().is_some_and(ClockReading::is_current);
        let Some(sql) = self.catalog.driver.clock_query().filter(|_| !is_current) else { return Ok(()) };
        let asked = std::time::Instant::now();
        let rows = self.query(sql.to_owned(), &[]).await?;
        let told = Instant(rows.first().ok_or_else(|| error!(Internal, "the server gave no time"))?.get(0)?);
        let (system, steady) = (Instant::from(SystemTime::now()), std::time::Instant::now());
        // The answer took some time to come. Where this machine's clock fits it, that is the better guess.
        let server = system.clamp(told, told.plus(steady - asked));
        *self.catalog.clock.lock() = Some(ClockReading { server, system, steady });
        Ok(())
    }
}
