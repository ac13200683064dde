//! The options that load a model.

use std::path::PathBuf;

use lf_engine::model::{Config, Options};
use lf_engine::note;

use super::device::{CacheType, DeviceArgs};
use super::positive;

#[derive(clap::Args)]
pub struct ModelArgs {
    /// A GGUF file
    #[arg(short, long)]
    pub model: PathBuf,
    #[command(flatten)]
    pub device: DeviceArgs,
    /// A further limit on the tokens in one pass
    #[arg(short, long, value_parser = positive())]
    batch_size: Option<usize>,
    /// (-ub) The most tokens in one pass [default: 2048 on a GPU, else 512]
    #[arg(long, alias = "ub", value_parser = positive())]
    ubatch_size: Option<usize>,
    /// (-ctk) The format of cached keys
    #[arg(long, alias = "ctk", default_value = "f16", ignore_case = true)]
    cache_type_k: CacheType,
    /// (-ctv) The format of cached values
    #[arg(long, alias = "ctv", default_value = "f16", ignore_case = true)]
    cache_type_v: CacheType,
}

impl ModelArgs {
    pub fn options(&self, slots: usize, positions: usize) -> Options {
        let micro_batch = self.ubatch_size.unwrap_or(self.device.micro_batch());
        Options {
            slots,
            positions,
            micro_batch: micro_batch.min(self.batch_size.unwrap_or(usize::MAX)),
            logit_rows: slots,
            cache: [self.cache_type_k.into(), self.cache_type_v.into()],
            rollback: 0,
            checkpoints: 0,
            leaves_file: false,
        }
    }
}

pub fn warn_past_training(config: &Config, positions: usize) {
    if positions > config.context {
        note!("warning: the model was trained for a context of {}, less than {positions}", config.context);
    }
}
