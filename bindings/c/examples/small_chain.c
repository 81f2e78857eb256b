/* Prints the microseconds that it takes to build a ten-state chain, solve it and read its distribution. */
#include <ctmc.h>
#include <stdio.h>
#include <time.h>

enum { STATES = 10, ROUNDS = 20, SOLVES = 200 };

static int solve(double *distribution) {
    const CtmcQuery query = {NULL, 0, true};
    CtmcSolver *solver = NULL;
    CtmcBuilder *builder = NULL;
    CtmcChain *chain = NULL;
    CtmcSolution *solution = NULL;
    int failed = ctmc_solver_new(NULL, &solver) || ctmc_builder_new(solver, STATES, &builder);
    for (uint64_t state = 0; state < STATES && !failed; state++) {
        failed = ctmc_builder_add(builder, state, (state + 1) % STATES, 1.0 + state) ||
                 ctmc_builder_add(builder, state, (state + 7) % STATES, 0.3);
    }
    failed = failed || ctmc_builder_finish(builder, &chain) || ctmc_steady_state(solver, chain, &query, &solution) ||
             ctmc_solution_distribution(solution, 0, 0, distribution, STATES, NULL);
    ctmc_solution_free(solution);
    ctmc_chain_free(chain);
    ctmc_builder_free(builder);
    ctmc_solver_free(solver);
    return failed;
}

static double microseconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return 1e6 * now.tv_sec + 1e-3 * now.tv_nsec;
}

int main(void) {
    double distribution[STATES], best = 1e300;
    for (int round = 0; round < ROUNDS; round++) {
        const double started = microseconds();
        for (int count = 0; count < SOLVES; count++) {
            if (solve(distribution)) {
                fprintf(stderr, "%s\n", ctmc_last_error());
                return 1;
            }
        }
        const double each = (microseconds() - started) / SOLVES;
        best = each < best ? each : best;
    }
    printf("%.1f\n", best);
    return 0;
}
