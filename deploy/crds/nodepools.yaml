# A minimal NodePool, for a cluster that has never had Karpenter. Install it with `kubectl create`, which leaves an
# existing definition alone. The API server does not check the spec: dunnage does, and says so in an Event.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.karpenter.sh
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodePool, plural: nodepools, singular: nodepool, categories: [karpenter]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.nodes}
      additionalPrinterColumns:
        - {name: NodeClass, type: string, jsonPath: .spec.template.spec.nodeClassRef.name}
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Weight, type: integer, jsonPath: .spec.weight, priority: 1}
        - {name: CPU, type: string, jsonPath: .status.resources.cpu, priority: 1}
        - {name: Memory, type: string, jsonPath: .status.resources.memory, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
