!> The hot loop: a one-stage step of a four-point stencil, which draws the next step's noise as it
!> goes. The step waits on loads and the generator on arithmetic, so each hides the other.
!>
!> `draw` must be inlined here, which takes link-time optimisation. The loop is compiled twice,
!> as one that had to test whether to sum would not be vectorised.
module spde_interleaved
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_random, only: lanes, span, draw, mend_draws
   use spde_vector, only: width
   implicit none (type, external)
   private
   public :: step_and_draw, step_draw_and_sum

contains

   !> next = u + du, du = z + rates(1) x + rates(2) y, where x is the diagonal's product with u and
   !> y that of the bands. Then z is drawn anew. `totals` stay as they are.
   pure subroutine step_and_draw(n, halo, diagonal, o, bands, rates, stream, z, u, next, totals)
      logical, parameter :: summing = .false.
      include "interleaved.inc"
   end subroutine step_and_draw

   !> The same, and each lane's totals gain [xx, xy, x du, yy, y du, du du].
   pure subroutine step_draw_and_sum(n, halo, diagonal, o, bands, rates, stream, z, u, next, totals)
      logical, parameter :: summing = .true.
      include "interleaved.inc"
   end subroutine step_draw_and_sum

end module spde_interleaved
