"""One rank of Megatron-LM with no model: its own flags, groups, iterators and batch helpers."""

import sys

import torch
from megatron.core import mpu, utils
from megatron.core import num_microbatches_calculator as sizes
from megatron.core.datasets.gpt_dataset import _get_ltor_masks_and_position_ids
from megatron.training import argument_utils, arguments, global_vars, training

from tokenlane.torch.megatron import Provider

USUAL = """
    --num-layers 2 --hidden-size 16 --num-attention-heads 2 --max-position-embeddings 64
    --seq-length 16 --lr 0.1 --tokenizer-type NullTokenizer --vocab-size 99999
    --eval-iters 1 --eval-interval 10 --transformer-impl local --distributed-backend gloo
    --dataloader-type external --no-create-attention-mask-in-dataloader --no-one-logger
"""
KEYS = "tokens labels loss_mask position_ids attention_mask cu_seqlens cu_seqlens_padded max_seqlen"


class OnTheCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        on_cpu = {"device": "cpu"} if kwargs and "device" in kwargs else {}
        return function(*args, **(kwargs or {}) | on_cpu)


def next_batch(iterator, args):
    """As pretrain_gpt.py gets one. Gives it whole, and as this rank's part of the context."""
    batch = {}
    if mpu.get_tensor_model_parallel_rank() == 0:
        batch = dict.fromkeys(KEYS.split()) | next(iterator)
    batch = utils.get_batch_on_this_tp_rank(
        batch,
        has_cu_seqlens=args.sft or args.dataloader_inter_document_masking,
        dynamic_cp=False,
        create_attention_mask_in_dataloader=False,
        broadcast_src_rank=mpu.get_tensor_model_parallel_src_rank(),
        broadcast_group=mpu.get_tensor_model_parallel_group(),
        cp_size=args.context_parallel_size,
        tp_rank=mpu.get_tensor_model_parallel_rank(),
        micro_batch_size=args.micro_batch_size,
        seq_length=args.seq_length,
        mtp_on_this_rank=False,
    )
    whole = utils.flatten_batch_for_packed_sequences(batch)
    group = mpu.get_context_parallel_group()
    part = utils.get_batch_on_this_cp_rank(
        dict(whole), False, group, use_per_sequence_balancing=True
    )
    return [{key: it.tolist() for key, it in of.items() if it is not None} for of in (whole, part)]


def as_megatron_marks(tokens, args):
    """The loss mask and the positions that its own dataset gives a row."""
    eod, resets = global_vars.get_tokenizer().eod, args.reset_position_ids
    _, *marks = _get_ltor_masks_and_position_ids(
        tokens, eod, resets, False, args.eod_mask_loss, False
    )
    return [it.tolist() for it in marks]


def on_rank(flags, consumed=0, steps=3, provider=None, validated=0, evaluations=16, calls=None):
    """`calls` has the methods of the provider's dataset to call before a step, by its number."""
    torch.cuda.current_device = lambda: "cpu"
    arguments.get_device_arch_version = lambda: 10
    length = [] if "--train-samples" in flags else ["--train-iters", "100"]
    sys.argv = ["pretrain_gpt.py", *USUAL.split(), *length, *flags.split()]
    args = arguments.parse_args()
    arguments.validate_args(args)
    global_vars.set_global_variables(args, argument_utils.pretrain_cfg_container_from_args(args))
    mpu.initialize_model_parallel(
        args.tensor_model_parallel_size, context_parallel_size=args.context_parallel_size
    )
    state, found = global_vars.get_train_state(), []
    state.consumed_train_samples, state.consumed_valid_samples = consumed, validated
    if args.phase_transition_iterations:
        state.iteration = consumed // args.global_batch_size
    provider = Provider(**provider or {})
    with OnTheCpu():
        train, *others = training.build_train_valid_test_data_iterators(provider)
        for step in range(steps * state.do_train):
            for name, given in (calls or {}).get(step, {}).items():
                getattr(provider.dataset, name)(**given)
            sizes.update_num_microbatches(state.consumed_train_samples)
            found.append([next_batch(train, args) for _ in range(sizes.get_num_microbatches())])
            state.consumed_train_samples += sizes.get_current_global_batch_size()
        held_out, test = (
            [next_batch(it, args)[0] for _ in range(evaluations * is_done)]
            for it, is_done in zip(others, (state.do_valid, state.do_test), strict=True)
        )
    rows = [row for step in found for whole, _ in step for row in whole["tokens"]]
    own = [as_megatron_marks(torch.tensor(it), args) for it in rows]
    peer = mpu.get_tensor_model_parallel_rank() + mpu.get_context_parallel_rank()
    return {"steps": found, "held_out": held_out, "test": test, "own": own, "peer": peer}
