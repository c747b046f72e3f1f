// Runs a package that gnnkit.deploy wrote for a model(x, edge_index), and prints its results.
//
//     run_model model.pt2 graph.txt
//
// graph.txt has the numbers of nodes, features and edges, then each node's features, then each edge's
// source and destination.

#include <ATen/ops/empty.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <fstream>
#include <iostream>

template <typename T>
at::Tensor read_matrix(std::istream& file, int64_t rows, int64_t columns) {
  at::Tensor matrix = at::empty({rows, columns}, at::dtype<T>());
  T* values = matrix.data_ptr<T>();
  for (int64_t i = 0; i < matrix.numel(); ++i) file >> values[i];
  return matrix;
}

std::vector<at::Tensor> read_graph(const std::string& path) {
  std::ifstream file(path);
  int64_t nodes = 0, features = 0, edges = 0;
  file >> nodes >> features >> edges;
  at::Tensor x = read_matrix<float>(file, nodes, features);
  at::Tensor edge_index = read_matrix<int64_t>(file, edges, 2).t();
  if (!file) throw std::runtime_error(path + " is missing, or has too few numbers");
  return {x, edge_index};
}

// A line for each row, and an empty line at the end.
void print_rows(const at::Tensor& result) {
  at::Tensor numbers = result.to(at::kDouble);
  const double* values = numbers.data_ptr<double>();
  const int64_t width = numbers.dim() > 1 ? numbers.stride(0) : 1;
  for (int64_t i = 0; i < numbers.numel(); ++i) std::cout << values[i] << ((i + 1) % width ? ' ' : '\n');
  std::cout << '\n';
}

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: run_model model.pt2 graph.txt\n";
    return 2;
  }
  try {
    torch::inductor::AOTIModelPackageLoader model(argv[1]);
    for (const at::Tensor& result : model.run(read_graph(argv[2]))) print_rows(result);
  } catch (const std::exception& error) {  // such as an index out of range; a server would carry on
    std::cerr << "run_model: " << error.what() << '\n';
    return 1;
  }
}
