//! Events as services get them: with bad rows among them, times as numbers, JSON, and keys that come and go.

mod bad_rows;
mod functions;
mod new_columns;
mod values;

use rowlake::arrow::array::RecordBatch;
use rowlake::datafusion::execution::SendableRecordBatchStream;
use rowlake::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use rowlake::{BadRow, Batches, Lake};
use serde_json::Value;

fn rows(rows: Value) -> Batches {
    Batches::from_rows(rows.as_array().unwrap()).unwrap()
}

async fn batches(lake: &Lake, query: &str) -> Vec<RecordBatch> {
    lake.session().sql(query).await.unwrap().collect().await.unwrap()
}

fn stream(batches: Vec<RecordBatch>) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(batches[0].schema(), futures::stream::iter(batches.into_iter().map(Ok))))
}

/// Each bad row has this index, and an error that says this.
#[track_caller]
fn assert_bad(bad: &[BadRow], expected: &[(usize, &str)]) {
    let is_same = |(row, (index, naming)): (&BadRow, &(usize, &str))| {
        row.index == *index && row.error.to_string().contains(naming)
    };
    assert!(bad.len() == expected.len() && bad.iter().zip(expected).all(is_same), "{bad:#?}");
}
