import { show, stepNote, stepSections, stepState } from "@page/wording.js";
import { memo } from "react";

/** A `thought` frame, merged with its `tool` frame once that has come. */
export const Step = memo(({ step, status }: { step: Record<string, any>; status: string }) => (
  <details className="step" data-state={stepState(step, status)}>
    <summary>
      <span className="icon" role="img" aria-label={stepState(step, status)} />
      <span className="title">{step.content ?? `Called ${step.tool}.`}</span>
      <code>{step.tool}</code>
      <span className="note">{stepNote(step, status)}</span>
    </summary>
    <div className="body">
      {stepSections(step).map(([name, value]) => (
        <div key={name}>
          <b>{name}</b>
          <pre>{show(value)}</pre>
        </div>
      ))}
    </div>
  </details>
));
