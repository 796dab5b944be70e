result_timeout_s: 2
hosts:
  - name: gpu-1
    cpus: 32
    memory_mib: 131072
    gpus: [T4, T4]
    storage: [{name: local, size_gib: 500}]
  - name: store-1
    cpus: 8
    memory_mib: 32768
    node_pool: storage
    meta: {rack: a}
    storage: [{name: local, size_gib: 100}]
  - name: store-2
    cpus: 8
    memory_mib: 32768
    node_pool: storage
    meta: {rack: a}
    storage: [{name: local, size_gib: 400}]
  - name: store-3
    cpus: 8
    memory_mib: 32768
    node_pool: storage
    meta: {rack: a}
    storage: [{name: local, size_gib: 1000}]
  - name: store-4
    cpus: 8
    memory_mib: 32768
    node_pool: storage
    meta: {rack: b}
    storage: [{name: local, size_gib: 4000}]
  - name: edge
    count: 2
    cpus: 16
    memory_mib: 65536
    node_pool: edge
    gpus: [A10]
    storage: [{name: local, size_gib: 100}]
