/* A machine that fails at rate lambda and is repaired at rate mu is up for mu / (lambda + mu) of the time. */
#include <ctmc.h>
#include <stdio.h>
#include <stdlib.h>

static void must(CtmcStatus status) {
    if (status != CTMC_STATUS_OK) {
        fprintf(stderr, "%s\n", ctmc_last_error());
        exit(1);
    }
}

int main(void) {
    const double lambda = 0.25, mu = 0.75;
    const uint64_t up = 0, down = 1;
    CtmcSolver *solver;
    CtmcBuilder *builder;
    CtmcChain *chain;
    CtmcSolution *solution;
    CtmcResult result;

    must(ctmc_solver_new(NULL, &solver));
    must(ctmc_builder_new(solver, 2, &builder));
    must(ctmc_builder_add(builder, up, down, lambda));
    must(ctmc_builder_add(builder, down, up, mu));
    must(ctmc_builder_label(builder, "up", &up, 1));
    must(ctmc_builder_finish(builder, &chain));
    must(ctmc_steady_state(solver, chain, NULL, &solution));
    must(ctmc_solution_result(solution, 0, &result));
    printf("%s: from %.17g to %.17g\n", result.name, result.lower, result.upper);

    ctmc_solution_free(solution);
    ctmc_chain_free(chain);
    ctmc_builder_free(builder);
    ctmc_solver_free(solver);
    return !(result.lower <= mu / (lambda + mu) && mu / (lambda + mu) <= result.upper);
}
