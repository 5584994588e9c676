/* Kernels for the tests, as a user would write them. It is also valid C++. */
#include <tokenlane_kernel.h>

/* Each token's label is its piece's number. */
TOKENLANE_KERNEL(number_pieces)(const tokenlane_sequence* sequence) {
  if (sequence->boundaries[sequence->pieces] != sequence->length) return 1;
  for (int32_t piece = 0; piece < sequence->pieces; ++piece) {
    for (int32_t i = sequence->boundaries[piece]; i < sequence->boundaries[piece + 1]; ++i) {
      sequence->labels[i] = piece;
    }
  }
  return 0;
}

/* Writes the key, as four labels of 16 bits, and then the number. */
TOKENLANE_KERNEL(show_key)(const tokenlane_sequence* sequence) {
  if (sequence->length < 5 || !sequence->parameters || sequence->parameter_bytes != 0) return 1;
  for (int i = 0; i < 4; ++i) sequence->labels[i] = (uint16_t)(sequence->key >> (16 * i));
  sequence->labels[4] = (int32_t)sequence->number;
  return 0;
}

/* The parameters are a table of int32, in which each token is looked up, round and round. */
TOKENLANE_KERNEL(translate)(const tokenlane_sequence* sequence) {
  const int32_t* table = (const int32_t*)sequence->parameters;
  for (int64_t i = 0; i < sequence->length; ++i) {
    sequence->tokens[i] = table[sequence->tokens[i] % (sequence->parameter_bytes / 4)];
  }
  return 0;
}

TOKENLANE_KERNEL(fail_at)(const tokenlane_sequence* sequence) {
  return sequence->number == *(const int64_t*)sequence->parameters ? 42 : 0;
}

extern int PyGILState_Check(void) __asm__("PyGILState_Check");
TOKENLANE_KERNEL(fail_with_gil)(const tokenlane_sequence* sequence) {
  sequence->labels[0] = 1;
  return PyGILState_Check();
}

TOKENLANE_EXPORT int32_t no_kernel(void) { return 0; }

#undef TOKENLANE_KERNEL_VERSION
#define TOKENLANE_KERNEL_VERSION 2
TOKENLANE_KERNEL(from_the_future)(const tokenlane_sequence* sequence) { return sequence == 0; }
