cmake_minimum_required(VERSION 3.18)
project(gnnkit_example CXX)

# Point CMAKE_PREFIX_PATH at libtorch, or at what Python gives for torch.utils.cmake_prefix_path.
find_package(Torch REQUIRED)

add_executable(run_model main.cpp)
target_compile_features(run_model PRIVATE cxx_std_20)
target_link_libraries(run_model PRIVATE ${TORCH_LIBRARIES})
