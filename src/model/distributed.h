/* The two forms of a checkpoint of torch.distributed.checkpoint (DCP), as assemblies. Both of these
 * take a model whose shards are open, and list its tensors. */
#ifndef TL_MODEL_DISTRIBUTED_H
#define TL_MODEL_DISTRIBUTED_H

#include "format/torch/dcp.h"
#include "model/model.h"

/* It reads the objects that are no tensors, as far as the options' key selects them. */
tl_status tl_model_list_dcp(tl_model *model, const tl_dcp *dcp, tl_shard_options options,
                            tl_canceller *canceller, tl_error *error);

/* For safetensors files, whose metadata say where in the whole each tensor starts. */
tl_status tl_model_list_dcp_shards(tl_model *model, tl_error *error);

#endif
