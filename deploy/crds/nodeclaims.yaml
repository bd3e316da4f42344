# A minimal NodeClaim, for a cluster that has never had Karpenter. Install it with `kubectl create`, which leaves an
# existing definition alone.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeclaims.karpenter.sh
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodeClaim, plural: nodeclaims, singular: nodeclaim, categories: [karpenter]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Type, type: string, jsonPath: '.metadata.labels.node\.kubernetes\.io/instance-type'}
        - {name: Capacity, type: string, jsonPath: '.metadata.labels.karpenter\.sh/capacity-type'}
        - {name: Zone, type: string, jsonPath: '.metadata.labels.topology\.kubernetes\.io/zone'}
        - {name: Node, type: string, jsonPath: .status.nodeName}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: ImageID, type: string, jsonPath: .status.imageID, priority: 1}
        - {name: ID, type: string, jsonPath: .status.providerID, priority: 1}
        - {name: NodePool, type: string, jsonPath: '.metadata.labels.karpenter\.sh/nodepool', priority: 1}
        - {name: NodeClass, type: string, jsonPath: .spec.nodeClassRef.name, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
