// The formats that are one array of ids, and perhaps a partner that says where its documents end.
#pragma once

#include <memory>

#include "catalog/reader.h"

namespace tokenlane {

// X.bin and X.idx, from Megatron, NeMo and GPT-NeoX.
std::unique_ptr<Reader> make_megatron_reader();
// The same with a parallel pair of labels, from GPT-NeoX's script for chats.
std::unique_ptr<Reader> make_neox_reader();
// X.ds, perhaps with X.ds.index, X.ds.loss and X.ds.metadata.
std::unique_ptr<Reader> make_datatrove_reader();
// X.npy and X.csv.gz, from Dolma and OLMo.
std::unique_ptr<Reader> make_dolma_reader();
// X.npy and X.offsets.npy, from `tokenlane tokenize --format npy`.
std::unique_ptr<Reader> make_npy_shard_reader();
// An array with no partner: NumPy's, llm.c's, or a bare one.
std::unique_ptr<Reader> make_lone_array_reader();

}  // namespace tokenlane
