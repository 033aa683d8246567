-- Argo CD's health check for a ShardMap, which it passes as `obj`. Needs no open libraries.
--# selene: allow(undefined_variable)
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the controller to read this spec" }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready = conditions.Ready or {}

for _, trouble in ipairs({ conditions.Stalled or {}, conditions.Degraded or {} }) do
  if trouble.status == "True" then
    return { status = "Degraded", message = trouble.message }
  end
end
if ready.status == "True" then
  return { status = "Healthy", message = ready.message }
end
-- These wait for a person, and nothing is wrong.
if ready.reason == "Paused" or ready.reason == "AwaitingApproval" then
  return { status = "Suspended", message = ready.message }
end
return { status = "Progressing", message = ready.message }
