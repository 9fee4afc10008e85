# `brood lab validate` checks this file, and `brood lab up --dry-run` shows what it would do.
version: 1
nodes:
  lab:
    route: root@lab.example.com # An SSH destination, or `local`.
    k3s:
      install:
        version: v1.34.1+k3s1
        expectedSha256: "" # The checksum of `k3s`, from sha256sum-amd64.txt in the release.
targets:
  - node: lab
    lane: dev
    source:
      repository: example/agents # On GitHub, or any git URL.
      branch: main
    gitMirror:
      githubTransport:
        mode: ssh
        privateKeySourceRef: ~/.ssh/lab-deploy-key # It must be allowed to push.
        knownHostsSourceRef: ~/.ssh/known_hosts
