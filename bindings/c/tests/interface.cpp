// Every analysis and every kind of failure, from C++, on the repair model with lambda = 1 and mu = 3.
#undef NDEBUG
#include <cassert>
#include <cmath>
#include <cstring>
#include <ctmc.h>
#include <string>

static bool close_to(double value, double truth) { return std::fabs(value - truth) <= 1e-6 * truth; }

static CtmcResult result_of(const CtmcSolution *solution, size_t index) {
    CtmcResult result;
    assert(ctmc_solution_result(solution, index, &result) == CTMC_STATUS_OK);
    return result;
}

static bool fails(CtmcStatus status, CtmcStatus expected, const char *word) {
    return status == expected && std::strstr(ctmc_last_error(), word);
}

static void analyses(const CtmcSolver *solver, const CtmcChain *chain) {
    const char *measures[] = {"down"};
    const CtmcQuery query = {measures, 1, true};
    const double times[] = {0.5, 2}, median = 0.5;
    double values[2], error;
    CtmcSolution *solution;

    assert(ctmc_steady_state(solver, chain, &query, &solution) == CTMC_STATUS_OK);
    assert(ctmc_solution_sizes(solution).states == 2 && ctmc_solution_sizes(solution).results == 1);
    assert(std::string(result_of(solution, 0).name) == "down" && close_to(result_of(solution, 0).value, 0.25));
    assert(ctmc_solution_distribution(solution, 0, 0, values, 2, &error) == CTMC_STATUS_OK);
    assert(close_to(values[0], 0.25) && close_to(values[1], 0.75) && error <= 1e-6);
    assert(fails(ctmc_solution_distribution(solution, 0, 1, values, 2, nullptr), CTMC_STATUS_USAGE, "cannot read"));
    assert(fails(ctmc_solution_result(solution, 1, nullptr), CTMC_STATUS_USAGE, "no index 1"));
    ctmc_solution_free(solution);

    assert(ctmc_transient(solver, chain, times, 2, false, &query, &solution) == CTMC_STATUS_OK);
    assert(result_of(solution, 1).time == 2 && close_to(result_of(solution, 1).value, (1 - std::exp(-8)) / 4));
    ctmc_solution_free(solution);

    assert(ctmc_transient(solver, chain, times, 1, true, &query, &solution) == CTMC_STATUS_OK);
    assert(close_to(result_of(solution, 0).value, (0.5 - (1 - std::exp(-2)) / 4) / 4));
    ctmc_solution_free(solution);

    assert(ctmc_passage(solver, chain, "down", times, 1, &median, 1, &solution) == CTMC_STATUS_OK);
    assert(close_to(result_of(solution, 0).value, 1 - std::exp(-0.5)));
    assert(close_to(result_of(solution, 2).value, 1) && close_to(result_of(solution, 3).value, std::log(2)));
    ctmc_solution_free(solution);

    assert(ctmc_check(solver, chain, "S>0.5 [ \"up\" ]", &solution) == CTMC_STATUS_OK);
    assert(result_of(solution, 0).kind == CTMC_KIND_BOOLEAN && result_of(solution, 0).value == 1);
    ctmc_solution_free(solution);
}

static void built_chain(const CtmcSolver *solver) {
    const double start[] = {0, 1, 0}, cost[] = {0, 6, 0};
    CtmcBuilder *builder;
    CtmcChain *chain, *second;
    CtmcSolution *solution;
    assert(ctmc_builder_new(solver, 0, &builder) == CTMC_STATUS_OK);
    assert(!ctmc_builder_add(builder, 1, 0, 1) && !ctmc_builder_add(builder, 1, 2, 3));
    assert(!ctmc_builder_initial(builder, start, 3) && !ctmc_builder_reward(builder, "cost", cost, 3));
    assert(ctmc_builder_finish(builder, &chain) == CTMC_STATUS_OK);
    assert(fails(ctmc_builder_finish(builder, &second), CTMC_STATUS_USAGE, "finished") && !second);
    assert(ctmc_absorption(solver, chain, nullptr, &solution) == CTMC_STATUS_OK);
    ctmc_chain_free(chain);
    ctmc_builder_free(builder);
    assert(close_to(result_of(solution, 0).value, 0.25) && close_to(result_of(solution, 1).value, 1.5));
    assert(close_to(result_of(solution, 2).value, 0.75) && close_to(result_of(solution, 3).value, 0.25));
    ctmc_solution_free(solution);
}

static void failures(const CtmcSolver *solver) {
    CtmcChain *chain;
    CtmcSolution *solution;
    CtmcSolver *strict;
    CtmcOptions options = {};
    assert(fails(ctmc_chain_load(solver, "absent.sm", nullptr, &chain), CTMC_STATUS_IO, "absent.sm") && !chain);
    assert(fails(ctmc_chain_load(solver, nullptr, nullptr, &chain), CTMC_STATUS_USAGE, "NULL"));
    assert(fails(ctmc_chain_load(solver, "example:queue", "lines=2:3", &chain), CTMC_STATUS_USAGE, "range"));
    assert(fails(ctmc_steady_state(solver, nullptr, nullptr, &solution), CTMC_STATUS_USAGE, "NULL"));
    options.method = "guess";
    assert(fails(ctmc_solver_new(&options, &strict), CTMC_STATUS_USAGE, "guess"));

    options.method = nullptr;
    options.precision = 1e-30;
    assert(!ctmc_solver_new(&options, &strict) && !ctmc_chain_load(strict, "example:queue", nullptr, &chain));
    assert(fails(ctmc_check(strict, chain, "S=? [ \"typo\" ]", &solution), CTMC_STATUS_INPUT, "typo"));
    assert(fails(ctmc_steady_state(strict, chain, nullptr, &solution), CTMC_STATUS_UNPROVED, "not proved"));
    assert(result_of(solution, 0).lower < result_of(solution, 0).upper);
    ctmc_solution_free(solution);
    ctmc_chain_free(chain);
    ctmc_solver_free(strict);
}

static void cancelling_from_a_callback() {
    CtmcSolver *solver;
    CtmcChain *chain;
    CtmcSolution *solution;
    CtmcOptions options = {};
    options.user = &solver;
    options.progress = [](void *user, const char *, double) { ctmc_solver_cancel(*(CtmcSolver **)user, true); };
    assert(!ctmc_solver_new(&options, &solver) && !ctmc_chain_load(solver, "example:line", "B=20", &chain));
    assert(ctmc_steady_state(solver, chain, nullptr, &solution) == CTMC_STATUS_CANCELLED && !solution);
    ctmc_chain_free(chain);
    ctmc_solver_free(solver);
}

int main() {
    CtmcSolver *solver;
    CtmcChain *chain;
    assert(!ctmc_solver_new(nullptr, &solver) && !ctmc_chain_load(solver, "example:repair", "lambda=1,mu=3", &chain));
    analyses(solver, chain);
    built_chain(solver);
    failures(solver);
    cancelling_from_a_callback();
    ctmc_chain_free(chain);
    ctmc_solver_free(solver);
}
