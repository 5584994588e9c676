/* The interface of a kernel: a function that tokenlane calls on each packed sequence.
 *
 *   #include <tokenlane_kernel.h>
 *
 *   TOKENLANE_KERNEL(copy_labels)(const tokenlane_sequence* sequence) {
 *     for (int64_t i = 0; i < sequence->length; ++i) sequence->labels[i] = sequence->tokens[i];
 *     return 0;
 *   }
 *
 * Many threads call it at once, without the GIL, in any order, and perhaps more than once for a
 * sequence. A run resumes exactly if what it writes depends on its argument alone. It returns 0, or
 * any other number to have an error raised in place of the batch.
 */
#ifndef TOKENLANE_KERNEL_H_
#define TOKENLANE_KERNEL_H_

/* NOLINTBEGIN: this is C. */
#include <stdint.h>

#define TOKENLANE_KERNEL_VERSION 1

/* The pointers are valid until the kernel returns. */
typedef struct tokenlane_sequence {
  int64_t number; /* As in batch.sequence_ids. */
  uint64_t key;   /* Drawn from the seed and the number: the kernel's only source of chance. */

  int64_t length;  /* At least 1. Padding is left out. */
  int32_t* tokens; /* May be changed in place. */
  int32_t* labels; /* As many, all -100 at first unless the Kernel has causal=True. */

  int64_t pieces;
  const int32_t* boundaries; /* pieces + 1 of them: 0 first, length last. */

  int64_t parameter_bytes;
  const void* parameters; /* Never null, and aligned as by malloc. */
} tokenlane_sequence;

#ifdef __cplusplus
#define TOKENLANE_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define TOKENLANE_EXPORT __attribute__((visibility("default")))
#endif

/* Begins the definition of a kernel. It also exports NAME_tokenlane_version, by which tokenlane
 * knows that NAME is a kernel and which version of this header it was built with. */
#define TOKENLANE_KERNEL(name)                                                                 \
  TOKENLANE_EXPORT int32_t name##_tokenlane_version(void) { return TOKENLANE_KERNEL_VERSION; } \
  TOKENLANE_EXPORT int32_t name
/* NOLINTEND */

#endif
