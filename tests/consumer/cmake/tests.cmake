# Lists each example's rows, then runs them. The runs report themselves skipped with no GPU.

enable_testing()

# `rows` must match the whole list: nothing is registered that the example did not ask for.
function(test_example name rows)
  add_test(NAME ${name}_lists COMMAND ${name} --benchmark_list_tests=true ${ARGN})
  set_tests_properties(${name}_lists PROPERTIES PASS_REGULAR_EXPRESSION "^(${rows}[^\n]*\n)+$")

  # The stock main exits with 0 after a row has failed.
  add_test(NAME ${name}_runs COMMAND ${name} --benchmark_min_time=0.02 ${ARGN})
  set_tests_properties(
    ${name}_runs PROPERTIES SKIP_REGULAR_EXPRESSION "no usable GPU"
                            FAIL_REGULAR_EXPRESSION "ERROR OCCURRED" RUN_SERIAL ON)
endfunction()

test_example(kernel "CudaFixture/scale/")
test_example(own_stream "(plain_scale|scale_two)/")
test_example(sweep "transpose/(naive|tiled|copy)/dtype:float(16|32)/n:")
test_example(families "mine/[a-z_/]+/(rounding|chunked)/" "--benchmark_filter=rounding|chunked")
test_example(cublas_round_trip "RoundTrip/(plain|pooled)/")
if(TARGET rmm_resources)
  test_example(rmm_resources "alloc/[a-z_]+/(rmm_arena|cccl_pool)/"
               "--benchmark_filter=/reuse/(rmm_arena|cccl_pool)/")
endif()
add_test(NAME conformance COMMAND conformance)
set_tests_properties(conformance PROPERTIES SKIP_REGULAR_EXPRESSION "No GPU")
