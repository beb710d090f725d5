//! The spill files of an encrypted lake.

use std::io::{self, BufWriter, Write};
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, stream};

use crate::storage::Scratch;

pub struct SealedSpills;

impl TempFileFactory for SealedSpills {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(Spill(Scratch::new()?)))
    }
}

struct Spill(Scratch);

impl SpillFile for Spill {
    fn size(&self) -> Option<u64> {
        Some(self.0.size())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let scratch = self.0.clone();
        Ok(Box::pin(stream::try_unfold(0, move |position| {
            let scratch = scratch.clone();
            async move {
                let bytes =
                    tokio::task::spawn_blocking(move || scratch.read_at(position)).await.map_err(io::Error::from)??;
                let next = position + bytes.len() as u64;
                Ok::<_, DataFusionError>((next > position).then_some((bytes, next)))
            }
        })))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(Writer(self.0.writer())))
    }
}

struct Writer(BufWriter<Scratch>);

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        Ok(self.flush()?)
    }
}
