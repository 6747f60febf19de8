# What `nodeproof check` needs, for the account of job.yaml. It takes Kubernetes 1.30 or later.
# To use it for anyone else, bind them to the ClusterRole and add them to the policy's matchConditions.
apiVersion: v1
kind: Namespace
metadata:
  name: nodeproof
  labels: { pod-security.kubernetes.io/enforce: restricted }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: nodeproof, namespace: nodeproof }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: nodeproof }
rules:
  # For --pull-secret, add get on that one Secret by a Role in its namespace.
  # For --release-taint, add get and patch on nodes.
  # generated: permissions
  - { apiGroups: [""], resources: [nodes], verbs: [list, watch] }
  - { apiGroups: [""], resources: [namespaces], verbs: [create, delete] }
  - { apiGroups: [""], resources: [serviceaccounts], verbs: [create] }
  - { apiGroups: [""], resources: [pods], verbs: [create, list, watch, delete, deletecollection] }
  - { apiGroups: [""], resources: [events], verbs: [list] }
  - { apiGroups: [""], resources: [services], verbs: [create, list, patch] }
  - { apiGroups: ["discovery.k8s.io"], resources: [endpointslices], verbs: [list, watch] }
  - { apiGroups: ["apps"], resources: [daemonsets], verbs: [list] }
  - { apiGroups: ["storage.k8s.io"], resources: [storageclasses], verbs: [list] }
  - { apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [get] }
  - { apiGroups: [""], resources: [persistentvolumes], verbs: [list] }
  - { apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, list, watch, delete] }
  - { apiGroups: [""], resources: [pods/exec], verbs: [get, create] }
  - { apiGroups: [""], resources: [pods/log], verbs: [get] }
  - { apiGroups: ["networking.k8s.io"], resources: [networkpolicies], verbs: [create] }
  - { apiGroups: [""], resources: [pods/proxy], verbs: [get] }
  - { apiGroups: [""], resources: [pods/portforward], verbs: [get, create] }
  - { apiGroups: [""], resources: [configmaps], verbs: [create, patch] }
  - { apiGroups: [""], resources: [secrets], verbs: [create] }
  # end of generated
  # It can do without these. They clear away expired namespaces, and add to a diagnosis.
  - { apiGroups: [""], resources: [namespaces], verbs: [list] }
  - { apiGroups: [apps], resources: [deployments], verbs: [list] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: nodeproof }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeproof }
subjects: [{ kind: ServiceAccount, name: nodeproof, namespace: nodeproof }]
---
# RBAC cannot grant rights in a namespace that does not exist yet, and the right to make pods anywhere is nearly an
# administrator's. So this keeps the account's writes and execs to restricted namespaces of its own kind.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: nodeproof }
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: ["*"], operations: ["*"], resources: [namespaces] }
      - { apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"], scope: Namespaced }
  matchConditions:
    - { name: is-nodeproof, expression: "request.userInfo.username == 'system:serviceaccount:nodeproof:nodeproof'" }
  variables:
    - { name: whole, expression: "request.resource.resource == 'namespaces'" }
    - { name: made, expression: "request.operation == 'CREATE' ? request.resource.resource : ''" }
  validations:
    - expression: "(variables.whole ? request.name : request.namespace).matches('^nodeproof-[0-9a-f]{10}(-[0-9])?$')"
      message: nodeproof works only in namespaces of its own
    - expression: >-
        !variables.whole || request.operation != 'CREATE' ||
        object.metadata.?labels['pod-security.kubernetes.io/enforce'].orValue('') == 'restricted'
      message: nodeproof's namespaces enforce the restricted Pod Security level
    - expression: >-
        !variables.whole || request.operation != 'CREATE' ||
        !object.metadata.?labels['pod-security.kubernetes.io/enforce-version'].hasValue()
      message: nodeproof's namespaces enforce the latest version of that level
    - expression: >-
        request.resource.resource != 'services' || !(request.operation in ['CREATE', 'UPDATE']) ||
        object.spec.type in ['ClusterIP', 'NodePort'] && !has(object.spec.externalIPs)
      message: nodeproof's Services take no address outside the cluster
    - expression: >-
        variables.made != 'persistentvolumeclaims' ||
        !has(object.spec.volumeName) && !has(object.spec.selector) && !has(object.spec.dataSourceRef)
      message: nodeproof's claims ask for no particular volume
    - expression: "variables.made != 'pods' || !object.spec.?priorityClassName.orValue('').startsWith('system-')"
      message: nodeproof's pods take no system priority
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: nodeproof }
spec: { policyName: nodeproof, validationActions: [Deny] }
