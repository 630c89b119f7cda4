/* Runs a generated function on each sample in turn.
 *
 *   main IN OUT CONSTANT_BYTES INPUT_BYTES ALL_BYTES
 *
 * Memory holds the constants, then the inputs, then the rest. IN is all of it once, and then each
 * sample's inputs. For each sample, OUT gets all but the constants, and the cycles. */
#include <inttypes.h>
#include <stdio.h>

#include "systolab.h"

int64_t systolab_cycles;

void systolab_run(unsigned char *memory);

void systolab_outside(int64_t index, int64_t size) {
  fprintf(stderr, "index %" PRId64 " is outside a buffer of %" PRId64 "\n", index, size);
  exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
  if (argc != 6) return EXIT_FAILURE;
  FILE *in = fopen(argv[1], "rb"), *out = fopen(argv[2], "wb");
  size_t constants = atoll(argv[3]), inputs = atoll(argv[4]), all = atoll(argv[5]);
  unsigned char *memory = malloc(all);
  if (!in || !out || !memory || fread(memory, all, 1, in) != 1) return EXIT_FAILURE;
  while (fread(memory + constants, inputs, 1, in) == 1) {
    systolab_cycles = 0;
    systolab_run(memory);
    fwrite(memory + constants, all - constants, 1, out);
    fwrite(&systolab_cycles, sizeof systolab_cycles, 1, out);
  }
  return fclose(out) ? EXIT_FAILURE : EXIT_SUCCESS;
}
