# All of Rackwise in one namespace. docs/kubernetes.md has the steps, and the Secrets that these need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rackwise
resources:
  - namespace.yaml
  - services
  - node
  - bridge
# components: [standbys]
images:
  - name: rackwise
    newName: rackwise # Where you pushed it.
    newTag: 0.2.0
  - name: registry.k8s.io/kube-scheduler
    newTag: v1.34.3 # Your cluster's version.
configMapGenerator:
  - name: rackwise-addresses
    literals:
      - RACKWISE_SERVER=rackwise-scheduler-0:7400
      - RACKWISE_INVENTORY=rackwise-inventory-0:7401
      - RACKWISE_FACILITY=rackwise-facility-0:7402
      - RACKWISE_ATTESTATION=rackwise-attestation-0:7403
