# An account that may also use `check --inspect` and `inspect`. Apply rbac.yaml first, and name this account in job.yaml.
# It may run privileged pods, which makes it root on every node. rbac.yaml's own account stays as it is.
apiVersion: v1
kind: ServiceAccount
metadata: { name: nodeproof-inspect, namespace: nodeproof }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: nodeproof-inspect }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeproof }
subjects: [{ kind: ServiceAccount, name: nodeproof-inspect, namespace: nodeproof }]
---
# This guards against mistakes, and not against whoever holds the account's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: nodeproof-inspect }
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: ["*"], operations: ["*"], resources: [namespaces] }
      - { apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"], scope: Namespaced }
  matchConditions:
    - { name: is-it, expression: "request.userInfo.username == 'system:serviceaccount:nodeproof:nodeproof-inspect'" }
  validations:
    - expression: >-
        (request.resource.resource == 'namespaces' ? request.name : request.namespace)
        .matches('^nodeproof-[0-9a-f]{10}(-[0-9]|-inspect)?$')
      message: nodeproof works only in namespaces of its own
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: nodeproof-inspect }
spec: { policyName: nodeproof-inspect, validationActions: [Deny] }
