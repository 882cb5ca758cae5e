# ci/lint.sh installs the linters, at the versions that CI uses.
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: ci/lint.sh ruff
        language: script
        types_or: [python, pyi]
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: ci/lint.sh mypy
        language: script
        files: ^fbgemm_py/.*\.pyi?$
        pass_filenames: false
      - id: clang-format
        name: clang-format
        entry: ci/lint.sh clang_format
        language: script
        files: \.[ch]$
        pass_filenames: false
      - id: cython-lint
        name: cython-lint
        entry: ci/lint.sh cython
        language: script
        files: \.(pyx|pxd|pxi)$
        pass_filenames: false
      - id: no-assembly
        name: no assembly
        entry: ci/lint.sh assembly
        language: script
        pass_filenames: false
