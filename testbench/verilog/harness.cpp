// Clocks systolab_bench under Verilator. It takes the bench's commands from one pipe, a line
// each, answers on another, and ends when the first is closed.
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "Vsystolab_bench.h"
#include "verilated.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif
#if VM_COVERAGE
#include "verilated_cov.h"
#endif

int main() {
  FILE* commands = fdopen(std::atoi(std::getenv("SYSTOLAB_COMMANDS")), "r");
  FILE* answers = fdopen(std::atoi(std::getenv("SYSTOLAB_ANSWERS")), "w");

  VerilatedContext context;
  context.threads(1);  // with a second thread, even an idle one, each byte of a file takes a lock
  context.randReset(2);  // junk in every RAM and register, where Icarus has X
  context.randSeed(1);
  context.traceEverOn(VM_TRACE);
  auto bench = std::make_unique<Vsystolab_bench>(&context);
#if VM_TRACE
  VerilatedVcdC waves;
  bench->trace(&waves, 99);
  waves.open("waves.vcd");
#endif

  auto half_cycle = [&](bool clock) {
    bench->clk = clock;
    bench->eval();
    context.timeInc(1);
#if VM_TRACE
    if (bench->waves_o) waves.dump(context.time());
#endif
  };

  bench->request_i = 0;
  half_cycle(false);
  unsigned command, first, second;
  while (std::fscanf(commands, "%u %u %u", &command, &first, &second) == 3) {
    bench->command_i = command;
    bench->first_i = first;
    bench->second_i = second;
    bench->request_i = !bench->request_i;
    while (bench->done_o != bench->request_i) {
      half_cycle(false);
      half_cycle(true);
      if (context.gotFinish()) return EXIT_FAILURE;
    }
#if VM_TRACE
    waves.flush();
#endif
    std::fprintf(answers, "%u %u\n", unsigned{bench->reply_o}, unsigned{bench->value_o});
    std::fflush(answers);
  }
  bench->final();
#if VM_COVERAGE
  context.coveragep()->write("coverage.dat");
#endif
}
