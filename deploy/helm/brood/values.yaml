# Made by `brood chart`. Change the definitions in Rust, and run that again.

# Serve CNIMigration and its related CRDs.
cni: true

# Serve CocoonSet, CocoonHibernation and Checkpoint.
cocoonset: true

# Run the operator with host networking, which a CNI migration requires.
hostNetwork: false

# The image from `brood image build` for the operator's Deployment. Without it, `brood install` creates
# no Deployment.
image: ""

# Serve VirtualMachine and VirtualMachineInstance.
kubevirt: true

# The address of brood.local: HOST[:PORT][/PREFIX], prefixed with http:// if it has no TLS.
localRegistry: ""

# Serve VirtualMachinePool, unless kubevirt is false.
pools: true

# A Secret in brood-system whose ca.crt contains the CA certificates to trust for registries.
registryCaSecret: ""

# A docker-registry Secret in brood-system that is used to pull the image and to delete snapshots.
registrySecret: ""

# The number of operator replicas, one of which is the leader.
replicas: 2

# The parent repository of the per-namespace snapshot repositories.
snapshotRepository: "brood.local/snapshots"
