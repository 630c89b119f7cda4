// Preloaded into Icarus's vvp, which spends a third of its time in C++'s dynamic_cast: it makes one
// for every signal that a process reads. The answer depends only on the object's virtual table and
// the two types, so this remembers it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define SLOTS 1021
#define FAILED PTRDIFF_MIN

typedef char *Cast(const char *object, const void *from, const void *to, ptrdiff_t hint);

static __thread __attribute__((tls_model("initial-exec"))) struct Answer {
  const void *table, *from, *to;
  ptrdiff_t offset;
} answers[SLOTS];

// What a test starts from inside the simulator is left alone.
__attribute__((constructor)) static void forget(void) { unsetenv("LD_PRELOAD"); }

static Cast *library_cast(void) {
  void *found = dlsym(RTLD_NEXT, "__dynamic_cast");
  return found ? found : dlsym(dlopen("libstdc++.so.6", RTLD_LAZY), "__dynamic_cast");
}

const char *__dynamic_cast(const char *object, const void *from, const void *to, ptrdiff_t hint) {
  if (!object) return NULL;
  const void *table = *(const void *const *)object;
  struct Answer *answer = &answers[(uint32_t)((uintptr_t)table * 31 + (uintptr_t)to) % SLOTS];
  if (answer->table != table || answer->from != from || answer->to != to) {
    const char *cast = library_cast()(object, from, to, hint);
    *answer = (struct Answer){table, from, to, cast ? cast - object : FAILED};
  }
  return answer->offset == FAILED ? NULL : object + answer->offset;
}
